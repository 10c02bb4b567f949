// Sinkflow trains normalizing flows and point clouds from YAML files.
// Run "sinkflow help" for its commands.
package main

import (
	"os"

	"github.com/sinkflow/sinkflow/internal/cli"
)

func main() { os.Exit(cli.Main()) }
