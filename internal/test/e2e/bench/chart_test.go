package bench_test

import (
	"bytes"
	"fmt"
	"time"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

const orange, grey, blue = "#c2410c", "#6b7280", "#1d4ed8"

type panel struct {
	title, colour string
	rate          *testkit.Rate
}

func withCommas(n int) string {
	if n < 1000 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%s,%03d", withCommas(n/1000), n%1000)
}

// restartChart draws the panels side by side on one scale. A bar beyond the scale is
// cut off, and marked with an arrow.
func restartChart(panels []panel) []byte {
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
	put(`<text x="%d" y="26" font-size="16" font-weight="bold">Syncs per second after a restart (10,000 objects, syncs that take no time)</text>`, left)
	for count := 0; count <= scale; count += 20 {
		put(`<text x="%d" y="%.1f" text-anchor="end">%d</text>`, left-8, y(count)+4, count)
	}

	for i, p := range panels {
		put(`<g transform="translate(%d)">`, left+i*(width+gap))
		put(`<text y="%d" fill="%s"><tspan font-weight="bold">%s</tspan>: peak %s</text>`, top-16, p.colour, p.title, withCommas(p.rate.Peak()))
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

// outageChart draws the panels one above another, with a bar for each second.
func outageChart(panels []panel, outage, shown time.Duration) []byte {
	const (
		left, top, gap, right = 64, 66, 40, 24
		height                = 100
		scale                 = int(time.Second / syncTakes) // the most that one worker can do
	)
	width, ends := int(shown/time.Second), int(outage/time.Second) // a pixel for each second
	var svg bytes.Buffer
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	y := func(count int) float64 { return height - float64(count*height)/float64(scale) }

	bottom := top + len(panels)*(height+gap) - gap
	put(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="14" fill="#374151">`, left+width+right, bottom+50)
	put(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	put(`<text x="%d" y="26" font-size="17" font-weight="bold">Attempts per second when 5,000 keys fail for ten minutes (one worker, 5 ms a sync, default settings)</text>`, left)
	for i, p := range panels {
		put(`<g transform="translate(%d %d)">`, left, top+i*(height+gap))
		put(`<rect width="%d" height="%d" fill="#f3f4f6"/>`, ends, height)
		put(`<text y="-8" fill="%s" font-weight="bold">%s</text>`, p.colour, p.title)
		for count := 0; count <= scale; count += scale / 2 {
			put(`<path d="M0 %.1fh%d" stroke="#d1d5db"/><text x="-8" y="%.1f" text-anchor="end">%d</text>`, y(count), width, y(count)+4, count)
		}
		fmt.Fprintf(&svg, `<path fill="%s" d="M0 %d`, p.colour, height)
		for _, count := range p.rate.PerSecond() {
			fmt.Fprintf(&svg, "V%.0fh1", y(count))
		}
		put(`V%dz"/></g>`, height)
	}
	for minute := 0; minute*60 <= width; minute += 2 {
		put(`<text x="%d" y="%d" text-anchor="middle">%d</text>`, left+minute*60, bottom+20, minute)
	}
	put(`<text x="%d" y="%d" text-anchor="middle">minutes; the outage is shaded</text>`, left+width/2, bottom+40)
	put(`</svg>`)
	return svg.Bytes()
}
