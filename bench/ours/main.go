// Command ours times one task through sinkflow's Go API, for the comparison with
// its peers. It takes the task as a JSON argument and prints the outcome as JSON.
package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	_ "github.com/sinkflow/sinkflow/device/cuda"
	"github.com/sinkflow/sinkflow/losses"
	"github.com/sinkflow/sinkflow/models"
)

type task struct {
	Task      string  // sinkhorn, matching, score or sample
	Directory string  // holds x.npy and y.npy, or is a run
	N         int     // rows to score or sample
	Once      bool    // skip the timing
	Seconds   float64 // of the timing; the default is 1.5
	Stock     bool    // match points with Gorgonia's machine and solver

	Network network

	Double                  bool
	Epsilon, Rho, Tolerance float64
	Iterations              int
	Cost                    losses.Cost
	Value                   losses.Value
	Gradient                losses.Gradient
	Storage                 losses.Storage
}

// An outcome maps names to figures.
type outcome map[string]any

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: ours JSON")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(argument string) error {
	var t task
	if err := json.Unmarshal([]byte(argument), &t); err != nil {
		return err
	}
	prepare := map[string]func(outcome) (func() error, error){
		"sinkhorn": t.sinkhorn, "matching": t.matching, "score": t.flow, "sample": t.flow,
		"network": t.prepareNetworkStep, "large": t.prepareLargeSinkhorn,
	}[t.Task]
	if prepare == nil {
		return fmt.Errorf("there is no task %q", t.Task)
	}
	result := outcome{}
	call, err := prepare(result)
	if err == nil && !t.Once {
		result["ms"], err = measureMedianMilliseconds(call, cmp.Or(t.Seconds, 1.5))
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

func measureMedianMilliseconds(call func() error, seconds float64) (float64, error) {
	var times []time.Duration
	for began := time.Now(); len(times) < 3 || time.Since(began).Seconds() < seconds; {
		start := time.Now()
		if err := call(); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return 1e3 * times[len(times)/2].Seconds(), nil
}

// flow, like the other tasks, runs once and returns the call to time.
func (t task) flow(outcome) (func() error, error) {
	model, err := models.Load(t.Directory)
	if err != nil {
		return nil, err
	}
	rows, err := model.Sample(t.N, nil, 1)
	if err != nil {
		return nil, err
	}
	call := func() (err error) {
		if t.Task == "score" {
			_, err = model.Score(rows, nil)
		} else {
			_, err = model.Sample(t.N, nil, 1)
		}
		return err
	}
	return call, call()
}
