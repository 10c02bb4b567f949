//go:build !nocuda

package main

// Loading the driver makes the binary dynamically linked. The tag nocuda gives a static one.
import _ "github.com/sinkflow/sinkflow/device/cuda"
