package metrics_test

import (
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/sinkflow/sinkflow/train/metrics"
)

func Example() {
	run, err := os.MkdirTemp("", "run")
	if err != nil {
		log.Fatal(err)
	}
	root, err := os.OpenRoot(run)
	if err != nil {
		log.Fatal(err)
	}
	recorder, err := metrics.Open(root, []string{"loss", "accuracy"}, 0)
	if err != nil {
		log.Fatal(err)
	}
	err = errors.Join(
		recorder.Record(10, map[string]float64{"loss": 2.5}),
		recorder.Record(20, map[string]float64{"loss": 1.5, "accuracy": 0.9}),
		recorder.Close(),
		root.Close())
	curves, readErr := metrics.Read(run)
	fmt.Println(curves, errors.Join(err, readErr, os.RemoveAll(run)))
	// Output: map[accuracy:{[20] [0.9]} loss:{[10 20] [2.5 1.5]}] <nil>
}
