package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestMain puts the program on the PATH of the tests.
func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"sinkflow": main}) }
