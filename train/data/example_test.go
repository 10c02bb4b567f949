package data_test

import (
	"fmt"
	"log"
	"os"

	"github.com/sinkflow/sinkflow/train/data"
)

// The file has a title, semicolons, decimal commas and a text column.
func ExampleRead() {
	table, err := data.Read("testdata/plants.csv")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(data.Names(table.Columns), table.Matrix())
	// Output: [height mass] [1.5 20 2.25 31.5]
}

func ExampleWriter() {
	w, err := data.NewWriter(os.Stdout, []string{"count", "=share"})
	if err == nil {
		err = w.Write([]float64{3, 0.25, 1e6, 1e-9})
	}
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// count,'=share
	// 3,0.25
	// 1000000,1e-09
}
