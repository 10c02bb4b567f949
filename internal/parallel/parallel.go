// Package parallel distributes short tasks over the cores.
//
// Results must not depend on the thread count, so callers derive their tasks
// from the shape of the problem alone, give each task its own output, and sum
// the outputs in task order.
package parallel

import (
	"runtime"
	"sync/atomic"
	"time"
)

// spinTimeout is how long an idle worker busy-waits before it blocks on
// wakeSignal. Waking a thread costs more than a typical task, so the timeout
// must exceed the gaps within a training step.
const spinTimeout = 300 * time.Microsecond

// pollsPerYield is about ten microseconds of busy-waiting. Without a yield, processes that share
// cores would spend their time slices waiting for threads that cannot run.
const pollsPerYield = 1 << 15

var (
	workersBusy atomic.Bool // held by the one For that owns the workers
	currentJob  atomic.Pointer[job]
	workers     []*worker // guarded by workersBusy
)

// For calls run(0) to run(taskCount-1) and returns when all have finished.
// While the workers serve another call, it runs the tasks itself, so calls may
// nest. A panic in a task is raised in the caller.
func For(taskCount int, run func(task int)) {
	if taskCount < 2 || !workersBusy.CompareAndSwap(false, true) {
		for task := range taskCount {
			run(task)
		}
		return
	}
	defer workersBusy.Store(false)

	j := newJob(taskCount, min(taskCount, runtime.GOMAXPROCS(0)), run)
	currentJob.Store(j)
	wakeWorkers(len(j.queues) - 1)
	j.runTasks(0)
	for pollCount := 1; j.unfinishedCount.Load() > 0; pollCount++ {
		if pollCount%(4*pollsPerYield) == 0 {
			runtime.Gosched()
		} else if pollCount%pollsPerYield == 0 {
			yieldCore()
		}
	}
	currentJob.Store(nil)
	if p := j.panicValue.Load(); p != nil {
		panic(*p)
	}
}

// CountIdleThreads returns how many threads a call of For would get now. It may
// size only those splits that do not affect the result.
func CountIdleThreads() int {
	if workersBusy.Load() {
		return 1
	}
	return runtime.GOMAXPROCS(0)
}

// A job has one queue of consecutive tasks for each thread, so that a task finds
// its data in the same core's cache from one call to the next.
type job struct {
	run             func(task int)
	queues          []taskQueue
	unfinishedCount atomic.Int64
	panicValue      atomic.Pointer[any]
}

type taskQueue struct {
	next atomic.Int64
	end  int64
	_    [48]byte // pads to a cache line
}

func newJob(taskCount, threadCount int, run func(int)) *job {
	j := &job{run: run, queues: make([]taskQueue, threadCount)}
	j.unfinishedCount.Store(int64(taskCount))
	for i := range j.queues {
		lo, hi := Split(taskCount, threadCount, i)
		j.queues[i].next.Store(int64(lo))
		j.queues[i].end = int64(hi)
	}
	return j
}

// runTasks drains the thread's own queue, then steals from the others.
func (j *job) runTasks(thread int) {
	var finishedCount int64
	for i := range j.queues {
		queue := &j.queues[(thread+i)%len(j.queues)]
		for task := queue.next.Add(1) - 1; task < queue.end; task = queue.next.Add(1) - 1 {
			j.runTask(int(task))
			finishedCount++
		}
	}
	j.unfinishedCount.Add(-finishedCount)
}

func (j *job) runTask(task int) {
	defer func() {
		if p := recover(); p != nil {
			j.panicValue.Store(new(p))
		}
	}()
	j.run(task)
}

type worker struct {
	isBlocked  atomic.Bool
	wakeSignal chan struct{}
}

// wakeWorkers starts or unblocks the first count workers.
func wakeWorkers(count int) {
	for len(workers) < count {
		w := &worker{wakeSignal: make(chan struct{}, 1)}
		workers = append(workers, w)
		go w.pollJobs(len(workers))
	}
	for _, w := range workers[:count] {
		if w.isBlocked.Load() && w.isBlocked.CompareAndSwap(true, false) {
			w.wakeSignal <- struct{}{}
		}
	}
}

// pollJobs joins every job that has a queue for this thread. The caller of For
// finishes a job that starts and ends while the worker is blocked.
func (w *worker) pollJobs(thread int) {
	var lastJob *job
	idleSince := time.Now()
	for pollCount := 1; ; pollCount++ {
		if j := currentJob.Load(); j != nil && j != lastJob && thread < len(j.queues) {
			j.runTasks(thread)
			lastJob, idleSince, pollCount = j, time.Now(), 0
		} else if pollCount%pollsPerYield == 0 {
			if yieldCore(); time.Since(idleSince) > spinTimeout {
				lastJob = nil
				w.isBlocked.Store(true)
				<-w.wakeSignal
				idleSince = time.Now()
			}
		}
	}
}

// Split cuts n items into partCount nearly equal parts and returns the bounds of one.
func Split(n, partCount, part int) (lo, hi int) {
	return part * n / partCount, (part + 1) * n / partCount
}
