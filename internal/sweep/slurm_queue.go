package sweep

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
)

// submissionsName is the file in stateDirectory that lists the submitted job arrays.
const submissionsName = "slurm.json"

// A submission is a job array whose task i runs trial Offset + i.
type submission struct {
	// ID is the output of sbatch --parsable: a job id and, optionally, ";" and a cluster.
	ID     string `json:"id"`
	Offset int    `json:"offset"`
}

// queryQueue returns the submissions that Slurm still knows, and the trials that are queued or running.
func (s *Sweep) queryQueue(ctx context.Context) (known []submission, isQueued map[int]bool, err error) {
	var submissions []submission
	if err := readJSON(s.getPath(stateDirectory, submissionsName), &submissions); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	isQueued = map[int]bool{}
	listingByCluster := map[string]string{}
	for _, submitted := range submissions {
		jobID, cluster, _ := strings.Cut(submitted.ID, ";")
		if _, ok := listingByCluster[cluster]; !ok {
			// With --jobs, squeue would fail on an id that the controller has purged.
			args := []string{"--noheader", "--all", "--array", "--states=all", "--format=%F %K %T"}
			if cluster != "" {
				args = append(args, "--clusters="+cluster)
			}
			if listingByCluster[cluster], err = runSlurmCommand(ctx, "squeue", args...); err != nil {
				return nil, nil, err
			}
		}
		isKnown := false
		for line := range strings.Lines(listingByCluster[cluster]) {
			var arrayID, state string
			var index int
			if _, err := fmt.Sscan(line, &arrayID, &index, &state); err == nil && arrayID == jobID {
				isKnown = true
				isQueued[submitted.Offset+index] = isQueued[submitted.Offset+index] || isActiveState(state)
			}
		}
		if isKnown {
			known = append(known, submitted)
		}
	}
	return known, isQueued, nil
}

// isActiveState reports whether a job in a Slurm state is running or will run. COMPLETING does not
// count, since it may be cancelled: a duplicate only waits for the trial's lock, but an omission loses the trial.
func isActiveState(state string) bool {
	switch state {
	case "PENDING", "RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING", "SIGNALING", "RESIZING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD":
		return true
	}
	return false
}

// Requeue puts this process's Slurm job back in the queue, unless a user has cancelled it. Call it
// after a signal has stopped the trial. Slurm sends the same SIGTERM for every cause, so only the
// controller can distinguish them. After maxRequeues restarts it returns an error instead.
func Requeue(ctx context.Context, maxRequeues int) (isRequeued bool, err error) {
	// SLURM_JOB_ID would name the whole array in the task that inherits its id.
	job := os.Getenv("SLURM_ARRAY_JOB_ID") + "_" + os.Getenv("SLURM_ARRAY_TASK_ID")
	description, err := runSlurmCommand(ctx, "scontrol", "show", "job", job)
	if err != nil || !shouldRequeue(description) {
		return false, err
	}
	if restartCount, _ := strconv.Atoi(getJobField(description, "Restarts")); restartCount >= maxRequeues {
		return false, fmt.Errorf("the trial is saved but not requeued, as it has reached the limit of %d restarts (--max-requeues); submit the sweep again to continue", maxRequeues)
	}
	_, err = runSlurmCommand(ctx, "scontrol", "requeue", job)
	return err == nil, err
}

// shouldRequeue interprets the output of "scontrol show job". Slurm sets PreemptTime at the start
// of a grace time, and again when it kills the job. So a job that ended after it was cancelled.
func shouldRequeue(description string) bool {
	preemptTime := getJobField(description, "PreemptTime")
	isPreempted := preemptTime != "" && preemptTime != "None" && preemptTime >= getJobField(description, "EndTime") // ISO 8601
	return getJobField(description, "Requeue") == "1" &&
		(isPreempted || getJobField(description, "JobState") == "RUNNING" || getJobField(description, "Reason") == "TimeLimit")
}

func getJobField(description, name string) string {
	_, rest, _ := strings.Cut(description, " "+name+"=")
	value, _, _ := strings.Cut(strings.ReplaceAll(rest, "\n", " "), " ")
	return value
}
