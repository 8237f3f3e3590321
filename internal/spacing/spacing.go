// Package spacing lays any number of points evenly over a period, without knowing
// beforehand how many there will be.
package spacing

import (
	"math/bits"
	"math/rand/v2"
	"time"
)

// goldenStep is 2^64 divided by the golden ratio. Steps of this size around a
// circle leave nearly equal gaps however many are taken, where random points
// would bunch.
const goldenStep = 0x9E3779B97F4A7C15

// Even is one sequence of points. It does not lock.
type Even struct{ position uint64 }

// New returns a sequence that seed makes repeatable. Zero means random, so that
// replicas which start together do not act together.
func New(seed uint64) Even {
	if seed == 0 {
		return Even{rand.Uint64()}
	}
	return Even{rand.NewPCG(seed, 0).Uint64()}
}

// Next returns the next point, in [0, period).
func (e *Even) Next(period time.Duration) time.Duration {
	e.position += goldenStep
	offset, _ := bits.Mul64(e.position, uint64(period))
	return time.Duration(offset)
}
