package source

import "slices"

// A Routine is the name and signature of an assembly function.
type Routine struct {
	Name                string
	Parameters, Results []Parameter
}

// Declare returns parameters of one type.
func Declare(typeName string, names ...string) (parameters []Parameter) {
	for _, name := range names {
		parameters = append(parameters, Parameter{name, typeName})
	}
	return parameters
}

func newRoutine(name string, parameters ...[]Parameter) Routine {
	return Routine{Name: name, Parameters: slices.Concat(parameters...)}
}

// CrossLaneRoutines lists, by area, the routines that are not elementwise, which
// each architecture implements by hand. Widths and strides are in bytes.
var CrossLaneRoutines = map[string][]Routine{"basic": {
	// Up to six rows of kernel.MatMul. bias and mask may be nil.
	newRoutine("matMul", Declare("int", "rowCount", "width", "depth", "cRowStride", "aRowStride", "aColumnStride", "bRowStride"),
		Declare("*byte", "c", "a", "b", "bias", "mask"), Declare("bool", "accumulate", "relu")),
	// kernel.MatVec.
	newRoutine("matVec", Declare("int", "rowCount", "width", "aRowStride"), Declare("*byte", "dst", "a", "x")),
	// One or more adjacent blocks of kernel.Transpose. A block of src has one row
	// per vector lane, and 16 bytes of columns.
	newRoutine("transpose", Declare("int", "blockCount", "dstRowStride", "srcRowStride"), Declare("*byte", "dst", "src")),
	// kernel.CopyRows.
	newRoutine("copyRows", Declare("int", "rowCount", "width", "dstRowStride", "srcRowStride"), Declare("*byte", "dst", "src")),
	// kernel.Convert from the other precision, for n rounded down to a multiple of 4.
	newRoutine("convert", Declare("int", "n"), Declare("*byte", "dst", "src")),
	// kernel.GatherRows or kernel.ScatterRows, which pair row i of gathered with row rows[i] of table.
	newRoutine("addRows", Declare("int", "n", "width"), Declare("*byte", "gathered", "table", "weights"), Declare("*int", "rows"), Declare("bool", "scatter")),
}}
