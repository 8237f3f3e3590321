package compare_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/ctrlsync/ctrlsync/internal/compare"
)

func TestEqualAgreesWithReflect(t *testing.T) {
	type hidden struct{ labels map[string]string }
	values := func() []any {
		one, two := 1, 2
		return []any{
			nil, "", "a", 1, int64(1), 1.0, true, &one, &two, (*int)(nil), []byte("a"), []byte("b"), []byte{}, []byte(nil),
			[]any{nil}, []any{1}, []any{1, 1}, [1]int{1}, [1]int{2}, map[string]any(nil), map[string]any{},
			map[string]any{"a": nil}, map[string]any{"b": nil}, map[string]any{"a": 1}, (func())(nil), func() {},
			hidden{}, hidden{map[string]string{"a": "b"}}, hidden{map[string]string{"a": "c"}},
			resource.MustParse("1Ki"), resource.MustParse("1024"), resource.MustParse("2Ki"), resource.MustParse("1.5Gi"), resource.MustParse("2.5Gi"),
		}
	}
	for _, a := range values() {
		for _, b := range values() {
			assert.Equal(t, reflect.DeepEqual(a, b), compare.Equal(a, b), "%#v and %#v", a, b)
		}
	}
}

func TestEqualEndsOnCycles(t *testing.T) {
	type node struct{ Left, Right *node }
	a, b := &node{}, &node{}
	*a, *b = node{a, a}, node{b, b}

	assert.True(t, compare.Equal(a, a))
	assert.False(t, compare.Equal(a, b))
}
