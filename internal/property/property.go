// Package property runs property tests on the same cases every time. For other
// cases, pass -rapid.seed=N to go test, or -rapid.seed=0 for random ones.
package property

import (
	"flag"
	"testing"

	"pgregory.net/rapid"
)

func init() { _ = flag.Set("rapid.seed", "1") } // importing rapid has defined the flag

// Check fails the test if any case that rapid draws fails the property.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, property)
}
