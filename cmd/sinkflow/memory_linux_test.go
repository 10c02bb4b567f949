package main

import (
	"bufio"
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// BenchmarkFiveMillionRows loads a CSV file of 5 million rows and 10 columns,
// which is 200 MB as float32, and trains on it for 100,000 steps. It reports
// the peak of the resident memory, and its peak early and late in the run.
func BenchmarkFiveMillionRows(b *testing.B) {
	const rows, columns, steps, limitMB = 5_000_000, 10, 100_000, 2*200 + 100
	config := writeConfig(b, fmt.Sprintf(`
data: {file: rows.csv}
model: {kind: realnvp}
loss: {kind: likelihood}
train: {steps: %d, patience: 0, validate_every: 1000}`, steps))
	writeRows(b, filepath.Join(filepath.Dir(config), "rows.csv"), rows, columns)
	for b.Loop() {
		run := b.TempDir()
		p := startProcess(b, "sinkflow", "train", config, "--out", run)
		var byTenth [11]float64
		for ; p.isRunning(); time.Sleep(20 * time.Millisecond) {
			tenth := max(getNewestStep(run), 0) * 10 / steps
			byTenth[tenth] = max(byTenth[tenth], residentMB(p.Process.Pid))
		}
		p.expectExitCode(b, 0)
		peak := float64(p.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6
		b.ReportMetric(peak, "peak-MB")
		b.ReportMetric(byTenth[1], "early-MB")
		b.ReportMetric(byTenth[8], "late-MB")
		if peak > limitMB {
			b.Errorf("the peak of %.0f MB is past %d MB", peak, limitMB)
		}
	}
}

func writeRows(b *testing.B, path string, rows, columns int) {
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	text, r := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 2))
	for i := range rows * columns {
		separator := byte(',')
		if (i+1)%columns == 0 {
			separator = '\n'
		}
		_, _ = text.Write(append(strconv.AppendFloat(text.AvailableBuffer(), r.NormFloat64(), 'g', 7, 64), separator)) // Flush tells.
	}
	if err := cmp.Or(text.Flush(), file.Close()); err != nil {
		b.Fatal(err)
	}
}

// residentMB returns 0 for a process that has ended.
func residentMB(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	var kiB float64
	_, _ = fmt.Sscan(rest, &kiB)
	return kiB * 1024 / 1e6
}
