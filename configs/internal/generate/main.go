// Generate writes the JSON Schema and docs/config.md from the definitions in package configs.
package main

import (
	_ "embed"
	"errors"
	"log"
	"os"

	"github.com/sinkflow/sinkflow/configs"
)

//go:embed introduction.md
var introduction string

func main() {
	schema, err := configs.Schema()
	if err == nil {
		err = errors.Join(
			os.WriteFile("schema.json", schema, 0o666),
			os.WriteFile("../docs/config.md", []byte(introduction+configs.Reference()), 0o666),
		)
	}
	if err != nil {
		log.Fatal(err)
	}
}
