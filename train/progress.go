package train

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

const (
	barInterval = 100 * time.Millisecond
	barWidth    = 20 // A line as wide as the terminal would wrap at the echo of Ctrl-C.
)

// progressReporter shows a run to its user: as a bar on a terminal, or else as a log
// line for each row of metrics.
type progressReporter struct {
	log *logrus.Logger

	terminal   io.Writer // the log's own output while it is routed above the bar
	container  *mpb.Progress
	bar        *mpb.Bar
	caption    atomic.Value // string
	lastUpdate time.Time
}

func newProgressReporter(log *logrus.Logger, firstStep, lastStep int) *progressReporter {
	p := &progressReporter{log: log}
	file, isFile := log.Out.(*os.File)
	_, isJSON := log.Formatter.(*logrus.JSONFormatter)
	if !isFile || isJSON || !term.IsTerminal(int(file.Fd())) || !log.IsLevelEnabled(logrus.InfoLevel) {
		return p
	}
	startTime := time.Now()
	p.caption.Store("")
	p.terminal, p.container = file, mpb.New(mpb.WithOutput(file), mpb.WithWidth(barWidth), mpb.WithRefreshRate(barInterval))
	p.bar = p.container.AddBar(int64(lastStep), mpb.BarRemoveOnComplete(),
		mpb.PrependDecorators(decor.CountersNoUnit("step %d/%d")),
		mpb.AppendDecorators(decor.Any(func(s decor.Statistics) string {
			stepDuration := time.Since(startTime) / time.Duration(max(s.Current-int64(firstStep), 1))
			remaining := (stepDuration * time.Duration(s.Total-s.Current)).Round(time.Second)
			return fmt.Sprintf("%v left%s", remaining, p.caption.Load())
		})))
	p.bar.SetCurrent(int64(firstStep))
	log.SetOutput(p.container)
	return p
}

func (p *progressReporter) updateBar(step int, now time.Time) {
	if p.bar != nil && now.Sub(p.lastUpdate) >= barInterval {
		p.lastUpdate = now
		p.bar.SetCurrent(int64(step))
	}
}

func (p *progressReporter) reportMetrics(step int, row, latest map[string]float64) {
	level := logrus.InfoLevel
	if p.bar != nil {
		level = logrus.DebugLevel
		caption := fmt.Sprintf("  loss %.4g", latest[Loss])
		if loss, ok := latest[ValidationLoss]; ok {
			caption += fmt.Sprintf("  val %.4g", loss)
		}
		p.caption.Store(caption)
	}
	if p.log.IsLevelEnabled(level) {
		p.log.WithFields(formatMetrics(step, row)).Log(level, "progress")
	}
}

func (p *progressReporter) close() {
	if p.bar != nil {
		p.log.SetOutput(p.terminal)
		p.bar.Abort(true)
		p.container.Wait()
	}
}

// formatMetrics rounds metrics for reading; the metrics table has all their digits.
func formatMetrics(step int, metrics map[string]float64) logrus.Fields {
	f := logrus.Fields{"step": step}
	for name, value := range metrics {
		if name != SkippedSteps || value > 0 {
			f[name], _ = strconv.ParseFloat(strconv.FormatFloat(value, 'g', 5, 64), 64)
		}
	}
	return f
}

var statusMessages = map[Status]string{
	Finished:     "finished",
	StoppedEarly: "stopped early, as the validation loss stopped improving",
	Interrupted:  "interrupted; saved to resume later",
	TimedOut:     "reached the time limit; saved to resume later",
}

func logResult(log *logrus.Logger, result Result, elapsed time.Duration) {
	f := formatMetrics(result.Step, result.Metrics)
	delete(f, LearningRate)
	delete(f, GradientNorm)
	f["took"] = elapsed.Round(time.Millisecond).String()
	if result.BestStep != result.Step {
		f["best_step"] = result.BestStep
	}
	log.WithFields(f).Info(statusMessages[result.Status])
}
