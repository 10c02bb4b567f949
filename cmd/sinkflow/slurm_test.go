//go:build unix && slurm

// These tests need the Slurm that .ci/slurm starts.

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

const pollInterval = 100 * time.Millisecond

func runSlurm(t *testing.T, program string, args ...string) string {
	t.Helper()
	return startProcess(t, program, args...).expectExitCode(t, 0)
}

// submitSweep returns the ids of the job arrays.
func submitSweep(t *testing.T, args ...string) (ids []string) {
	if os.Getenv("SINKFLOW_SLURM") == "" {
		t.Fatal("run these tests through .ci/slurm, not on a real cluster")
	}
	for _, match := range regexp.MustCompile(`job array (\d+)`).FindAllStringSubmatch(runSinkflow(t, args...), -1) {
		ids = append(ids, match[1])
	}
	return ids
}

func waitForJob(t *testing.T, job string, fields ...string) {
	t.Helper()
	waitUntil(t, job+" to show "+strings.Join(fields, " "), pollInterval, func() bool {
		description := runSlurm(t, "scontrol", "show", "job", job)
		for _, field := range fields {
			if !strings.Contains(description, " "+field) {
				return false
			}
		}
		return true
	})
}

// restartJob skips the two-minute delay of a requeued job.
func restartJob(t *testing.T, job string) {
	t.Helper()
	waitForJob(t, job, "JobState=PENDING", "Restarts=1")
	time.Sleep(3 * time.Second) // The node refuses a job in the second in which it revoked its credential.
	runSlurm(t, "scontrol", "update", "JobId="+job, "StartTime=now")
}

func waitForEmptyQueue(t *testing.T) {
	waitUntil(t, "an empty queue", pollInterval, func() bool { return runSlurm(t, "squeue", "--noheader") == "" })
}

func readLogs(dir string) (text string) {
	entries, _ := os.ReadDir(filepath.Join(dir, "logs"))
	for _, entry := range entries {
		content, _ := os.ReadFile(filepath.Join(dir, "logs", entry.Name()))
		text += string(content)
	}
	return text
}

func TestSlurmSweepEqualsTheLocalOne(t *testing.T) {
	local, cluster := t.TempDir(), filepath.Join(t.TempDir(), `it's "$HOME" 100%j`)
	args := []string{
		"sweep", writeConfig(t, objectives["likelihood"]), "--set", "train.log_every=1000", "--set", "train.validate_every=1000",
		"--vary", "train.steps=100000,50", "--vary", "seed=1,2", "--out",
	}
	runSinkflow(t, append(args, local)...)
	ids := submitSweep(t, append(args, cluster, "--slurm", "--", "--time=10", "--comment=a b")...)
	if len(ids) != 2 {
		t.Fatalf("arrays %v, expected two under MaxArraySize=4", ids)
	}
	job := ids[0] + "_1"
	waitUntil(t, "a checkpoint", pollInterval/10, func() bool { return getNewestStep(filepath.Join(cluster, "trial-0001")) > 0 })
	runSlurm(t, "scancel", "--batch", "--signal=TERM", job)
	waitForJob(t, job, "Comment=a b")
	restartJob(t, job)
	waitForEmptyQueue(t)
	expectSameSweep(t, cluster, local)
	if logs := readLogs(cluster); !strings.Contains(logs, "interrupted") || !strings.Contains(logs, "resuming") || !strings.Contains(logs, "threads=1") {
		t.Errorf("logs:\n%s", logs)
	}
}

// submitLongTrial submits a trial that takes the whole node, and waits until it trains.
func submitLongTrial(t *testing.T, options ...string) (job, dir string) {
	dir = filepath.Join(t.TempDir(), `back\slash`)
	job = submitSweep(t, append([]string{
		"sweep", writeConfig(t, objectives["likelihood"]), "--set", "train.log_every=100000", "--set", "train.validate_every=100000",
		"--vary", "train.steps=1000000000", "--out", dir, "--slurm", "--", "--cpus-per-task=2",
	}, options...)...)[0] + "_1"
	waitUntil(t, "a checkpoint", pollInterval, func() bool { return getNewestStep(filepath.Join(dir, "trial-0001")) > 0 })
	return job, dir
}

// cancelJob ends a job that has been stopped, after checking that it saved.
func cancelJob(t *testing.T, job, dir string) {
	runSlurm(t, "scancel", job)
	waitForEmptyQueue(t)
	waitForJob(t, job, "JobState=CANCELLED")
	if logs := readLogs(dir); !strings.Contains(logs, "interrupted; saved") || !strings.Contains(logs, "threads=2") {
		t.Errorf("logs:\n%s", logs)
	}
}

func TestSlurmCancelledTrialStaysCancelled(t *testing.T) {
	job, dir := submitLongTrial(t)
	cancelJob(t, job, dir)
	waitForJob(t, job, "Restarts=0")
}

func TestSlurmPreemptedTrialIsRequeued(t *testing.T) {
	for _, partition := range []string{"requeuing", "cancelling"} {
		job, dir := submitLongTrial(t, "--partition="+partition)
		runSlurm(t, "sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
		restartJob(t, job)
		waitUntil(t, "the resume", pollInterval, func() bool { return strings.Contains(readLogs(dir), "resuming") })
		cancelJob(t, job, dir)
	}
}

func TestSlurmTrialIsRequeuedBeforeItsTimeLimit(t *testing.T) {
	job, dir := submitLongTrial(t, "--time=1")
	waitForJob(t, job, "JobState=PENDING", "Restarts=1")
	cancelJob(t, job, dir)
	if logs := readLogs(dir); strings.Contains(logs, "TIME LIMIT") {
		t.Errorf("the limit came first:\n%s", logs)
	}
}

// The partition's grace time is longer than waitUntil's timeout.
func TestSlurmTrialSavesAtTheStartOfTheGraceTime(t *testing.T) {
	job, dir := submitLongTrial(t, "--partition=graceful")
	runSlurm(t, "sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
	waitForJob(t, job, "JobState=PENDING", "Restarts=1")
	cancelJob(t, job, dir)
}

func TestSlurmTrialCancelledDuringTheGraceTimeStaysCancelled(t *testing.T) {
	job, dir := submitLongTrial(t, "--partition=graceful")
	// Without the step that forwards the signal, the trial is still running when scancel comes.
	waitUntil(t, "the idle step", pollInterval, func() bool { return strings.Contains(runSlurm(t, "squeue", "--steps"), "sleep") })
	runSlurm(t, "scancel", "--signal=KILL", job+".0")
	runSlurm(t, "sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
	waitForJob(t, job, "JobState=RUNNING", "PreemptTime=2")
	time.Sleep(2 * time.Second) // Slurm's times have a resolution of one second.
	cancelJob(t, job, dir)
	waitForJob(t, job, "Restarts=0")
}

func TestSlurmResubmissionSkipsQueuedTrials(t *testing.T) {
	config, dir := writeConfig(t, objectives["likelihood"]), t.TempDir()
	submitSeeds := func(seeds string) []string {
		return submitSweep(t, "sweep", config, "--vary", "seed="+seeds, "--out", dir, "--slurm", "--", "--hold")
	}
	ids := submitSeeds("1,2,3,4,5")
	runSlurm(t, "scancel", ids[0]+"_2")
	ids = append(ids, submitSeeds("1,2,3,4,5,6")...)
	if extra, queue := submitSeeds("1,2,3,4,5,6"), runSlurm(t, "squeue", "--noheader", "--array"); len(extra) > 0 || strings.Count(queue, "\n") != 6 {
		t.Errorf("expected six tasks:\n%s", queue)
	}
	runSlurm(t, "scancel", ids...)
	waitForEmptyQueue(t)
}

func TestSlurmTrialRequeuesWithoutAnEnvironmentUpToItsLimit(t *testing.T) {
	// Slurm's commands are outside the shell's default PATH on most clusters.
	commands, dir := t.TempDir(), t.TempDir()
	if err := os.Symlink("/usr/bin/scontrol", filepath.Join(commands, "scontrol")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", commands+":"+os.Getenv("PATH"))
	job := submitSweep(t, "sweep", writeConfig(t, objectives["likelihood"]), "--set", "train.log_every=100000", "--set", "train.validate_every=100000",
		"--vary", "train.steps=1000000000", "--out", dir, "--slurm", "--max-requeues=1", "--", "--export=NIL")[0] + "_1"
	if script, _ := os.ReadFile(filepath.Join(dir, "job.sh")); !strings.Contains(string(script), commands) {
		t.Errorf("the script does not add %s to PATH:\n%s", commands, script)
	}
	waitUntil(t, "a checkpoint", pollInterval, func() bool { return getNewestStep(filepath.Join(dir, "trial-0001")) > 0 })
	runSlurm(t, "scancel", "--batch", "--signal=TERM", job)
	restartJob(t, job)
	waitUntil(t, "the resume", pollInterval, func() bool { return strings.Contains(readLogs(dir), "resuming") })
	runSlurm(t, "scancel", "--batch", "--signal=TERM", job)
	waitForJob(t, job, "JobState=FAILED", "Restarts=1")
	if logs := readLogs(dir); !strings.Contains(logs, "limit of 1 restarts") {
		t.Errorf("logs:\n%s", logs)
	}
}
