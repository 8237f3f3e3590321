package manifest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// No known input makes the splice go wrong, so this test bends a Site to see that
// the check behind it would notice.
func TestAWrongCutIsRefused(t *testing.T) {
	const text = "a: 1\ndefault: 2\nb: [3]\nc: 4\n"
	for name, bend := range map[string]func(*Site){
		"too much":   func(s *Site) { s.end += len("\nb: [3]") },
		"too little": func(s *Site) { s.end = s.start + len("def") },
		"unparsable": func(s *Site) { s.start, s.end = len("a: 1\ndefault: 2\nb: [3"), len("a: 1\ndefault: 2\nb: [3]") },
	} {
		t.Run(name, func(t *testing.T) {
			out, err := Rewrite([]byte(text), func(doc *Document) error {
				site := doc.Roots[0].Entry(DefaultKey).Site
				bend(site)
				assert.Empty(t, doc.Remove([]*Site{site}))
				return nil
			})

			require.ErrorContains(t, err, "would change something else")
			assert.Nil(t, out)
		})
	}
}
