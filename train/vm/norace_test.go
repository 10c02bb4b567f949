//go:build !race

package vm_test

const isRaceEnabled = false
