package elbo

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/sinkflow/sinkflow/checkpoints"
	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/atomicfile"
	"github.com/sinkflow/sinkflow/internal/posterior"
	"github.com/sinkflow/sinkflow/internal/random"
	"github.com/sinkflow/sinkflow/internal/report"
	"github.com/sinkflow/sinkflow/train/data"
)

// DrawsFile holds the posterior draws in a run directory.
const DrawsFile = "draws.csv"

func writeDraws(root *os.Root, names []string, draws []float64) error {
	var text bytes.Buffer
	writer, err := data.NewWriter(&text, names)
	if err == nil {
		err = writer.Write(draws)
	}
	if err != nil {
		return err
	}
	return atomicfile.WriteIn(root, DrawsFile, text.Bytes())
}

// StoredDraws are the lines of a DrawsFile.
type StoredDraws struct {
	header []byte
	rows   [][]byte
	log    *logrus.Logger
}

// OpenDraws returns the draws that stand in for the flow of the run or checkpoint at path, of which
// c was read. It returns nil if the flow is to be sampled, with a warning if that flow approximates
// a posterior and no report vouches for it.
func OpenDraws(path string, c *checkpoints.Checkpoint, log *logrus.Logger) (*StoredDraws, error) {
	var config struct{ Loss struct{ Kind string } }
	if c.Section("config", &config) != nil || config.Loss.Kind != configs.ELBO {
		return nil, nil //nolint:nilerr // a checkpoint without a config is not from this objective
	}
	var summary posteriorReport
	if r, err := report.Read(path); err != nil || json.Unmarshal(r.Posterior, &summary) != nil {
		log.Warn("these are the flow's uncorrected draws; for corrected ones, complete the run with sinkflow resume and sample its directory")
		return nil, nil //nolint:nilerr // an unfinished run or a checkpoint file has no report
	}
	if summary.Verdict != posterior.Good {
		log.Warnf("the verdict on this posterior is %s: %s", summary.Verdict, summary.Reason)
	}
	if summary.SampleFromFlow {
		return nil, nil
	}
	file := filepath.Join(path, DrawsFile)
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%w; sinkflow resume writes it again", err)
	}
	headerReader := csv.NewReader(bytes.NewReader(text)) // a level name may contain a line break
	_, err = headerReader.Read()
	header, body := text[:headerReader.InputOffset()], text[headerReader.InputOffset():]
	if err != nil || !bytes.HasSuffix(body, []byte("\n")) {
		return nil, fmt.Errorf("%s is incomplete; sinkflow resume writes it again", file)
	}
	return &StoredDraws{header, slices.Collect(bytes.Lines(body)), log}, nil
}

// WriteSample writes the header and count rows in random order. No row is repeated until all have
// been written, and a larger count only adds rows.
func (d *StoredDraws) WriteSample(w io.Writer, count int, seed uint64) error {
	if count > len(d.rows) {
		d.log.Warnf("the run holds %d draws, so rows repeat; for more, use sinkflow resume with --set loss.draws=%d", len(d.rows), count)
	}
	_, err := w.Write(d.header)
	for first := 0; first < count && err == nil; first += len(d.rows) {
		var text []byte
		for _, i := range random.New(seed, "stored draws", first).Perm(len(d.rows))[:min(len(d.rows), count-first)] {
			text = append(text, d.rows[i]...)
		}
		_, err = w.Write(text)
	}
	return err
}
