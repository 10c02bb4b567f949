// Package elbo is the objective that fits a flow to the log density of a formula, and reports the
// posterior.
package elbo

import (
	"context"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/formula"
	"github.com/sinkflow/sinkflow/internal/objective"
	"github.com/sinkflow/sinkflow/internal/posterior"
	"github.com/sinkflow/sinkflow/models"
)

// A variationalFit is a flow being fitted to a log density.
type variationalFit struct {
	config    *configs.Config
	density   *formula.Density
	space     *space
	search    *posterior.Search
	model     *models.Model
	drawCount int // of the report
}

// Build returns the objective.Job that fits a flow to the log density of the config.
func Build(ctx context.Context, s *objective.Setup) (*objective.Job, error) {
	density, fingerprint, err := compileDensity(s)
	if err != nil {
		return nil, err
	}
	v := &variationalFit{density: density, space: newSpace(density.Dimensions())}
	problem, err := v.space.buildProblem(density, s.Config.Seed)
	if err == nil {
		v.search, err = posterior.FindModes(ctx, problem)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, s.Config.Errorf("loss.log_density", "%v", err)
	}
	modes := v.search.GetModes()
	s.Log.WithFields(logrus.Fields{"modes": len(modes), "gaussian_elbo": modes[0].LogMass}).Info("finished the mode search")
	if s.Config, err = s.Config.For(configs.Size{Rows: density.CountElements(), Columns: v.countDimensions()}); err != nil {
		return nil, err
	}
	v.config = s.Config
	if v.drawCount, err = v.chooseDrawCount(); err != nil {
		return nil, err
	}
	columns, err := v.chooseColumns(s)
	if err != nil {
		return nil, err
	}
	if v.model, err = objective.NewModel(s, columns, v.listRescalingLayers()...); err != nil {
		return nil, err
	}
	build := buildTask[float64]
	if v.config.Precision == "float32" {
		build = buildTask[float32]
	}
	task, err := build(v)
	task.Fingerprint, task.Sections = fingerprint, map[string]any{models.SectionName: v.model.Section()}
	return &objective.Job{Task: task, Finish: v.writeReport}, err
}

// chooseColumns returns the scaling of the previous model if there is one, and otherwise that under
// which an untrained flow is the search's initial Gaussian.
func (v *variationalFit) chooseColumns(s *objective.Setup) (models.Columns, error) {
	columns := v.space.buildColumns(v.search.Start)
	previous, err := objective.GetPreviousColumns(s)
	if err != nil || previous == nil {
		return columns, err
	}
	// The previous model may name a vector's elements by index, or by other levels.
	for i := range min(len(columns.Targets), len(previous.Targets)) {
		current, earlier := &columns.Targets[i].Name, &previous.Targets[i].Name
		if vector, _, isElement := strings.Cut(*current, "["); !isElement || !strings.HasPrefix(*earlier, vector+"[") {
			continue
		}
		if s.Resuming {
			*current = *earlier
		} else {
			*earlier = *current
		}
	}
	return *previous, objective.CheckSameColumns(columns, *previous)
}

// listRescalingLayers returns affine layers to follow a spline flow. A spline is the identity outside
// its interval, so it cannot follow a hierarchical model, where one parameter scales others by orders
// of magnitude. There is a layer for each order in which the parameters may have been declared.
func (v *variationalFit) listRescalingLayers() []models.Layer {
	const minDimensions = 5 // smaller models get more spline layers instead
	n := v.countDimensions()
	if v.config.Model.Bins == 0 || n < minDimensions {
		return nil
	}
	hidden, reversed := []int{32}, make([]int, n)
	for i := range reversed {
		reversed[i] = n - 1 - i
	}
	return []models.Layer{
		models.Autoregressive{Order: reversed, Hidden: hidden, Inverse: true},
		models.Autoregressive{Hidden: hidden, Inverse: true},
	}
}

func (v *variationalFit) countDimensions() int { return len(v.space.bounds.Targets) }
