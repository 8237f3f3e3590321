//go:build bench

package bench_test

import (
	"bytes"
	"fmt"

	"github.com/ctrlsync/ctrlsync/internal/testkit"
)

type panel struct {
	title, colour string
	rate          *testkit.Rate
}

// chart draws the panels side by side on one scale. A bar beyond the scale is
// cut off, and marked with an arrow.
func chart(panels []panel) []byte {
	const (
		left, top, gap = 44, 72, 28
		width, height  = 300, 150 // a pixel for each second
		scale          = 60
	)
	var svg bytes.Buffer
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	y := func(count int) float64 { return top + height - float64(min(count, scale))*height/scale }

	total := left + len(panels)*(width+gap)
	put(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d 268" font-family="sans-serif" font-size="13" fill="#374151">`, total)
	put(`<rect width="%d" height="268" fill="#fff"/>`, total)
	put(`<text x="%d" y="26" font-size="16" font-weight="bold">Syncs per second after a restart with 10,000 objects</text>`, left)
	for count := 0; count <= scale; count += 20 {
		put(`<text x="%d" y="%.1f" text-anchor="end">%d</text>`, left-8, y(count)+4, count)
	}

	for i, p := range panels {
		put(`<g transform="translate(%d)">`, left+i*(width+gap))
		put(`<text y="%d" fill="%s"><tspan font-weight="bold">%s</tspan>: peak %d</text>`, top-16, p.colour, p.title, p.rate.Peak())
		for count := 0; count <= scale; count += 20 {
			put(`<path d="M0 %.1fh%d" stroke="#e5e7eb"/>`, y(count), width)
		}
		fmt.Fprintf(&svg, `<path fill="%s" d="M0 %d`, p.colour, top+height)
		for _, count := range p.rate.PerSecond() {
			fmt.Fprintf(&svg, "V%.1fh1", y(count))
		}
		put(`V%dz"/>`, top+height)
		if p.rate.Peak() > scale {
			put(`<path d="M0.5 %dV%dm-5 8l5-8l5 8" fill="none" stroke="%s" stroke-width="2"/>`, top+height, top-6, p.colour)
			put(`<text x="14" y="%d">all in the first second, far off this scale</text>`, top+28)
		}
		for second := 0; second <= width; second += 100 {
			put(`<text x="%d" y="%d" text-anchor="middle">%d</text>`, second, top+height+18, second)
		}
		put(`<text x="%d" y="%d" text-anchor="middle">seconds</text></g>`, width/2, top+height+36)
	}
	put(`</svg>`)
	return svg.Bytes()
}
