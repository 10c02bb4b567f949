package interpreter

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

const warpSize = 32

// lanes holds one register of a warp. Bits above the register's width are unspecified.
type lanes [warpSize]uint64

// A laneFunc computes d from up to three sources, in every lane. d may alias them.
type laneFunc func(d, a, b, c *lanes)

type controlKind uint8

const (
	controlNone controlKind = iota
	controlBranch
	controlExit
	controlBarrier
)

// An instruction has exactly one of compute, execute and control.
type instruction struct {
	text                  string
	guard                 int // the predicate register, or -1
	guardNegated          bool
	sources, destinations []int

	compute laneFunc
	execute func(w *warp, mask uint32)
	control controlKind
	target  int
}

// An opcode is a mnemonic split at its dots.
type opcode []string

func (o opcode) has(modifier string) bool { return slices.Contains(o[1:], modifier) }
func (o opcode) getType() string          { return o[len(o)-1] }

// requireModifiers rejects a modifier, other than the last, whose semantics are not implemented.
func (o opcode) requireModifiers(supported ...string) {
	for i := 1; i < len(o)-1; i++ {
		if !slices.Contains(supported, o[i]) {
			raiseFault("unsupported modifier .%s", o[i])
		}
	}
}

func getTypeBits(name string) int {
	bits, err := strconv.Atoi(strings.TrimLeft(name, "bsuf"))
	if err != nil {
		raiseFault("unsupported type .%s", name)
	}
	return bits
}

// splitOperands splits at the commas outside braces.
func splitOperands(text string) (operands []string) {
	depth, start := 0, 0
	for i, character := range text + "," {
		switch {
		case character == '{':
			depth++
		case character == '}':
			depth--
		case character == ',' && depth == 0 && text != "":
			operands, start = append(operands, strings.TrimSpace(text[start:i])), i+1
		}
	}
	return operands
}

func cutField(text string) (field, rest string) {
	if i := strings.IndexAny(text, " \t\n"); i >= 0 {
		return text[:i], strings.TrimSpace(text[i:])
	}
	return text, ""
}

// A statement is an instruction that is being decoded.
type statement struct {
	*decoder
	instruction
	opcode   opcode
	operands []string
}

func (d *decoder) decodeInstruction(text string) instruction {
	s := &statement{decoder: d, instruction: instruction{text: text, guard: -1}}
	mnemonic, rest := cutField(text)
	if guard, ok := strings.CutPrefix(mnemonic, "@"); ok {
		guard, s.guardNegated = strings.CutPrefix(guard, "!")
		s.guard = d.resolveOperand(guard, "pred")
		mnemonic, rest = cutField(rest)
	}
	s.opcode, s.operands = strings.Split(mnemonic, "."), splitOperands(rest)
	switch s.opcode[0] {
	case "ret", "exit":
		s.control = controlExit
	case "bra":
		target, ok := d.labels[rest]
		if !ok {
			raiseFault("undefined label")
		}
		s.control, s.target = controlBranch, target
	case "bar", "barrier":
		s.decodeBarrier()
	case "ld", "st":
		s.decodeAccess()
	case "griddepcontrol": // kernels never overlap
		s.execute = func(*warp, uint32) {}
	case "shfl":
		s.decodeShuffle()
	case "vote":
		s.decodeVote()
	case "ldmatrix":
		s.decodeLoadMatrix()
	case "mma":
		if s.opcode.getType() == "f64" {
			s.decodeDoubleMatrixMultiply()
		} else {
			s.decodeMatrixMultiply()
		}
	case "mov", "cvta":
		s.decodeMove()
	case "cvt":
		s.decodeConversion()
	default:
		s.decodeArithmetic()
	}
	return s.instruction
}

func (s *statement) requireOperands(count int) {
	if len(s.operands) != count {
		raiseFault("%d operands, expected %d", len(s.operands), count)
	}
}

// addSources resolves a scalar or vector operand that the instruction reads.
func (s *statement) addSources(operand, typeName string) []int {
	start := len(s.sources)
	for _, element := range splitOperands(strings.Trim(operand, "{}")) {
		s.sources = append(s.sources, s.resolveOperand(element, typeName))
	}
	return s.sources[start:]
}

// addDestinations resolves a scalar or vector operand that the instruction writes.
func (s *statement) addDestinations(operand string) []int {
	start := len(s.destinations)
	for _, element := range splitOperands(strings.Trim(operand, "{}")) {
		if !s.isDeclared(element) && element != "_" {
			raiseFault("destination %s is not a declared register", element)
		}
		s.destinations = append(s.destinations, s.getRegister(element))
	}
	return s.destinations[start:]
}

// setCompute makes the statement an elementwise function of its operands.
func (s *statement) setCompute(sourceCount int, typeName string, compute laneFunc) {
	s.requireOperands(1 + sourceCount)
	s.addDestinations(s.operands[0])
	for _, operand := range s.operands[1:] {
		s.addSources(operand, typeName)
	}
	s.compute = compute
}

func (d *decoder) isDeclared(name string) bool {
	prefix := strings.TrimRight(name, "0123456789")
	index, err := strconv.Atoi(name[len(prefix):])
	return d.declared[name] > 0 || err == nil && index < d.declared[prefix]
}

func (d *decoder) getRegister(name string) int {
	index, ok := d.registers[name]
	if !ok {
		index = len(d.registerNames)
		d.registers[name], d.registerNames = index, append(d.registerNames, name)
	}
	return index
}

func (d *decoder) getConstant(value uint64) int {
	index := d.getRegister("#" + strconv.FormatUint(value, 16))
	d.constants[index] = value
	return index
}

// resolveOperand returns the register that holds a source of this type.
func (d *decoder) resolveOperand(text, typeName string) int {
	if d.isDeclared(text) {
		return d.getRegister(text)
	}
	if special, ok := parseSpecialRegister(text); ok {
		index := d.getRegister(text)
		d.specials[index] = special
		return index
	}
	if offset, ok := d.sharedOffsets[text]; ok {
		if offset < 0 {
			offset = d.staticSharedBytes
		}
		return d.getConstant(uint64(offset))
	}
	return d.getConstant(parseLiteral(text, typeName))
}

// parseLiteral returns the bits of a constant, converted to the operand's type.
func parseLiteral(text, typeName string) uint64 {
	var value float64
	var bits uint64
	var err error
	switch lower := strings.ToLower(text); {
	case strings.HasPrefix(lower, "0f"):
		bits, err = strconv.ParseUint(text[2:], 16, 32)
		if typeName == "f64" {
			bits = math.Float64bits(float64(math.Float32frombits(uint32(bits))))
		}
	case strings.HasPrefix(lower, "0d"):
		bits, err = strconv.ParseUint(text[2:], 16, 64)
		if typeName == "f32" {
			bits = uint64(math.Float32bits(float32(math.Float64frombits(bits))))
		}
	case typeName == "f32":
		value, err = strconv.ParseFloat(text, 32)
		bits = uint64(math.Float32bits(float32(value)))
	case typeName == "f64":
		value, err = strconv.ParseFloat(text, 64)
		bits = math.Float64bits(value)
	default:
		digits, negative := strings.CutPrefix(strings.TrimSuffix(text, "U"), "-")
		if bits, err = strconv.ParseUint(digits, 0, 64); negative {
			bits = -bits
		}
	}
	if err != nil {
		raiseFault("operand %s is neither a declared register nor a constant", text)
	}
	return bits
}

// A specialRegister returns the value of a read-only register in one lane.
type specialRegister func(w *warp, lane int) int

func parseSpecialRegister(text string) (specialRegister, bool) {
	name, component, _ := strings.Cut(text, ".")
	axis := slices.Index([]string{"x", "y", "z"}, component)
	switch {
	case text == "%laneid":
		return func(_ *warp, lane int) int { return lane }, true
	case axis < 0:
	case name == "%tid":
		return func(w *warp, lane int) int {
			size, thread := w.block.size, w.index*warpSize+lane
			return [3]int{thread % size[0], thread / size[0] % size[1], thread / (size[0] * size[1])}[axis]
		}, true
	case name == "%ntid":
		return func(w *warp, _ int) int { return w.block.size[axis] }, true
	case name == "%ctaid":
		return func(w *warp, _ int) int { return w.block.index[axis] }, true
	case name == "%nctaid":
		return func(w *warp, _ int) int { return w.block.gridSize[axis] }, true
	}
	return nil, false
}
