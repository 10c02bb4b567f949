// Package models builds normalising flows as Gorgonia graphs.
//
// A flow carries noise z from a [Base] through a list of [Layer]s to x, so that
//
//	log q(x) = log p(z) - log|det ∂x/∂z|.
//
// The layers work on scaled rows. The model's [Columns] convert between those
// and the units of the data, in float64 whatever the precision of the layers.
//
// To train a [Model], [Model.Bind] it to a graph and give the nodes of the
// resulting [Flow] to a loss. To use one, [Load] it and call [Model.Score] and
// [Model.Sample]. Rows are always passed end to end in one slice.
package models
