// Package definitions describes every elementwise kernel, in one file per area.
package definitions

import "github.com/sinkflow/sinkflow/internal/kernel/gen/ir"

// Areas maps the name of each area to the function that defines its kernels.
var Areas = map[string]func(*ir.Area){
	"basic": defineBasic,

	"densities": defineDensities,

	"flows": defineFlows,

	"network": defineNetwork,

	"optim": defineOptim,

	"transport": defineTransport,
}
