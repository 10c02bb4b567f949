package parallel

import (
	"runtime"
	"sync"
	"testing"
)

func TestEveryTaskRunsOnce(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, threads := range []int{1, 2, 5} {
		runtime.GOMAXPROCS(threads)
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() {
				for tasks := range 40 {
					counts := make([]int, tasks*3)
					For(tasks, func(i int) {
						For(3, func(j int) { counts[3*i+j]++ })
					})
					for i, count := range counts {
						if count != 1 {
							t.Errorf("%d threads, %d tasks: task %d ran %d times", threads, tasks, i, count)
						}
					}
				}
			})
		}
		callers.Wait()
	}
}

func TestPanicReachesTheCaller(t *testing.T) {
	defer func() {
		if p := recover(); p != "task 7" {
			t.Errorf("recovered %v", p)
		}
		if workersBusy.Load() {
			t.Error("the workers are still marked busy")
		}
	}()
	For(8, func(task int) {
		if task == 7 {
			panic("task 7")
		}
	})
}

func BenchmarkFor(b *testing.B) {
	for b.Loop() {
		For(2, func(int) {})
	}
}
