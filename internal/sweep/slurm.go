package sweep

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sinkflow/sinkflow/internal/atomicfile"
)

// jobScript takes lines that set the environment, the quoted program, the requeue limit and the
// quoted sweep directory. Options on sbatch's command line override its directives.
const jobScript = `#!/bin/sh
#SBATCH --job-name=sinkflow
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:TERM@30

%s
export GOMAXPROCS="${SLURM_CPUS_ON_NODE:-1}"

# At the start of a pre-emption's grace time Slurm signals only job steps. An idle step forwards that.
{ srun --overlap --nodes=1 --ntasks=1 /bin/sleep 2147483647; [ $? -eq 143 ] && kill -TERM $$; } </dev/null >/dev/null 2>&1 &

# The argument is added to the array index, for sweeps larger than one array.
exec %s trial --slurm --max-requeues=%d %s "$((${1:-0} + SLURM_ARRAY_TASK_ID))"
`

// SlurmOptions say how trials are submitted.
type SlurmOptions struct {
	// MaxRunningTasks, if positive, limits how many trials of one array run at once.
	MaxRunningTasks int
	// MaxRequeues is the number of restarts after which a trial no longer requeues itself.
	MaxRequeues int
	// SbatchArguments are passed to sbatch.
	SbatchArguments []string
}

// Submit submits the trials that are neither done nor queued as Slurm job arrays. It returns the
// arrays' ids, and the number of trials that were queued already.
func (s *Sweep) Submit(ctx context.Context, program string, options SlurmOptions) (ids []string, queuedCount int, err error) {
	lock, err := acquireLock(ctx, s.getPath(stateDirectory, "submit.lock"))
	if err != nil {
		return nil, 0, err
	}
	defer lock.Close()
	// The queue is read before the outcomes, so that a task that ends in between is not submitted again.
	submissions, isQueued, err := s.queryQueue(ctx)
	if err != nil {
		return nil, 0, err
	}
	unfinished, err := s.listUnfinished()
	trials := slices.DeleteFunc(slices.Clone(unfinished), func(trial Trial) bool { return isQueued[trial.Number] })
	if queuedCount = len(unfinished) - len(trials); err != nil || len(trials) == 0 {
		return nil, queuedCount, err
	}
	script, err := s.writeScript(program, options.MaxRequeues)
	if err != nil {
		return nil, queuedCount, err
	}
	for _, a := range splitIntoArrays(trials, queryArrayLimit(ctx)) {
		if options.MaxRunningTasks > 0 {
			a.indices += "%" + strconv.Itoa(options.MaxRunningTasks)
		}
		// Of two equal options the last one counts, so the user's cannot replace --array.
		id, err := runSlurmCommand(ctx, "sbatch", slices.Concat([]string{"--parsable", "--output=" + s.getLogPattern()},
			options.SbatchArguments, []string{"--array=" + a.indices, script, strconv.Itoa(a.offset)})...)
		if err != nil {
			return ids, queuedCount, err
		}
		ids, submissions = append(ids, id), append(submissions, submission{id, a.offset})
		if err := writeJSON(s.getPath(stateDirectory, submissionsName), submissions); err != nil {
			return ids, queuedCount, err
		}
	}
	return ids, queuedCount, nil
}

// getLogPattern names each job's log in sbatch's syntax. There a backslash turns
// all placeholders off, so jobs in a directory with one share a log.
func (s *Sweep) getLogPattern() string {
	directory := s.getPath(logDirectory)
	if strings.Contains(directory, `\`) {
		return strings.ReplaceAll(directory, `\`, `\\`) + "/slurm.log"
	}
	return strings.ReplaceAll(directory, "%", "%%") + "/slurm-%A_%a.log"
}

// writeScript also copies the program into the sweep, where the nodes can read
// it and where it stays the same however long the jobs wait.
func (s *Sweep) writeScript(program string, maxRequeues int) (string, error) {
	content, err := os.ReadFile(program)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(content)
	copied, script := s.getPath(stateDirectory, fmt.Sprintf("bin-%x", sum[:6]), "sinkflow"), s.getPath("job.sh")
	if _, err = os.Stat(copied); errors.Is(err, fs.ErrNotExist) {
		err = cmp.Or(os.MkdirAll(filepath.Dir(copied), 0o777), atomicfile.Write(copied, content))
	}
	if err != nil {
		return "", err
	}
	return script, errors.Join(os.Chmod(copied, 0o755), atomicfile.Write(script, fmt.Appendf(nil, jobScript, formatSlurmEnvironment(), quoteForShell(copied), maxRequeues, quoteForShell(s.Dir))))
}

// formatSlurmEnvironment returns the shell commands by which a job finds Slurm's commands as this
// process does, even under sbatch --export=NIL.
func formatSlurmEnvironment() string {
	var lines []string
	if path, err := exec.LookPath("scontrol"); err == nil {
		lines = append(lines, `export PATH="${PATH:+$PATH:}"`+quoteForShell(filepath.Dir(path)))
	}
	if path := os.Getenv("SLURM_CONF"); path != "" {
		lines = append(lines, `[ -n "$SLURM_CONF" ] || export SLURM_CONF=`+quoteForShell(path))
	}
	return strings.Join(lines, "\n")
}

// quoteForShell makes text one literal word for the shell.
func quoteForShell(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// A jobArray runs the trials numbered offset + index.
type jobArray struct {
	offset  int
	indices string // such as "1-4,7"
}

// splitIntoArrays covers the trials with arrays whose indices are below limit.
func splitIntoArrays(trials []Trial, limit int) (list []jobArray) {
	for i := 0; i < len(trials); {
		offset := trials[i].Number / limit * limit
		var ranges []string
		for i < len(trials) && trials[i].Number < offset+limit {
			first := trials[i].Number
			last := first
			for i++; i < len(trials) && trials[i].Number == last+1 && last+1 < offset+limit; i++ {
				last++
			}
			ranges = append(ranges, fmt.Sprintf("%d-%d", first-offset, last-offset))
		}
		list = append(list, jobArray{offset, strings.Join(ranges, ",")})
	}
	return list
}

var arrayLimits = regexp.MustCompile(`(?:MaxArraySize\s*=\s*|max_array_tasks=)([1-9]\d*)`)

// queryArrayLimit returns how many tasks a job array may have on this cluster, up to
// Slurm's default. If the controller does not answer, sbatch will say why.
func queryArrayLimit(ctx context.Context) int {
	limit := 1001
	config, _ := runSlurmCommand(ctx, "scontrol", "show", "config")
	for _, match := range arrayLimits.FindAllStringSubmatch(config, -1) {
		if n, err := strconv.Atoi(match[1]); err == nil {
			limit = min(limit, n)
		}
	}
	return limit
}

// runSlurmCommand runs one of Slurm's commands and returns its output.
func runSlurmCommand(ctx context.Context, name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, name, args...)
	command.Env = append(os.Environ(), "SLURM_TIME_FORMAT=standard")
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", strings.TrimSpace(name+" failed "+stderr.String()), err)
	}
	return strings.TrimSpace(string(output)), nil
}
