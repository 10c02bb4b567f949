// Package losses provides training objectives as Gorgonia nodes: the Sinkhorn
// divergence and its relatives for any model, and the likelihood and the ELBO
// for densities.
//
// The nodes work on TapeMachine and LispMachine, in float32 and float64, with
// any Gorgonia solver.
//
// # Do not use gorgonia.Reshape
//
// It shares memory with its input, and later ops then silently corrupt values
// and gradients upstream of the loss. Use [Reshape], and test a new model with
// [CheckGradient].
package losses
