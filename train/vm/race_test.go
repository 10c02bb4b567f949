//go:build race

package vm_test

// isRaceEnabled is true under the race detector, where sync.Pool drops items at random.
const isRaceEnabled = true
