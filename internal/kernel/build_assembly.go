//go:build !purego

package kernel

const isAssemblyEnabled = true
