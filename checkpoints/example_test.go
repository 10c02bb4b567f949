package checkpoints_test

import (
	"fmt"
	"log"
	"os"

	"github.com/sinkflow/sinkflow/checkpoints"
)

func Example() {
	run, err := os.MkdirTemp("", "run")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(run)

	saved := checkpoints.New(500)
	saved.Tensors["w"] = checkpoints.Tensor{Shape: []int{2}, Data: []float32{0.5, -1}}
	if err := checkpoints.Save(checkpoints.Path(run, saved.Step), saved); err != nil {
		fmt.Println(err)
	}

	loaded, err := checkpoints.Open(run)
	if err != nil {
		fmt.Println(err)
		return
	}
	w := make([]float64, 2)
	err = checkpoints.Read(loaded, "w", []int{2}, w)
	fmt.Println(loaded.Step, w, err)
	// Output: 500 [0.5 -1] <nil>
}
