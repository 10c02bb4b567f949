package interpreter

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/sinkflow/sinkflow/internal/cuda/driver"
)

const maxStaticSharedBytes = 48 << 10

var (
	commentPattern = regexp.MustCompile(`//.*`)
	entryPattern   = regexp.MustCompile(`^\s*([\w$]+)\s*\(([^)]*)\)([^{]*)\{`)
	threadsPattern = regexp.MustCompile(`\.(?:maxntid|reqntid)\s+(\d+)(?:\s*,\s*(\d+))?(?:\s*,\s*(\d+))?`)
	sharedPattern  = regexp.MustCompile(`\.shared\s+(?:\.align\s+(\d+)\s+)?\.(\w+)\s+([\w$]+)\s*\[(\d*)\]`)
)

// A module holds the source of each entry, which is decoded on first use.
type module struct {
	functions map[string]func() (*function, error)
}

// A function is a decoded entry. Constants, special registers and addresses of
// shared variables occupy registers too, so every operand is a register index.
type function struct {
	name              string
	parameters        []string
	instructions      []instruction
	maxThreadCount    int
	staticSharedBytes int

	registerNames []string
	constants     map[int]uint64
	specials      map[int]specialRegister
	warpPool      sync.Pool
}

func (f *function) GetName() string { return f.name }

func parseModule(ptx string) (driver.Module, error) {
	sections := strings.Split(commentPattern.ReplaceAllString(ptx, ""), ".entry")
	if !strings.Contains(sections[0], ".version") || !strings.Contains(sections[0], ".target") {
		return nil, fmt.Errorf("the PTX module has no .version or .target directive")
	}
	m := &module{functions: map[string]func() (*function, error){}}
	for _, section := range sections[1:] {
		header, end := entryPattern.FindStringSubmatch(section), strings.LastIndex(section, "}")
		if header == nil || end < 0 {
			return nil, fmt.Errorf("malformed .entry: %.40q", section)
		}
		m.functions[header[1]] = sync.OnceValues(func() (f *function, err error) {
			err = catchFault(func() { f = decodeEntry(sections[0], header, section[len(header[0]):end]) })
			return f, err
		})
	}
	return m, nil
}

func (m *module) GetFunction(name string) (driver.Function, error) {
	decode, ok := m.functions[name]
	if !ok {
		return nil, fmt.Errorf("kernel %s: the module has no such entry", name)
	}
	f, err := decode()
	if err != nil {
		return nil, fmt.Errorf("kernel %s: %w", name, err)
	}
	return f, nil
}

// A decoder is the symbol table of the function that is being decoded.
type decoder struct {
	*function
	declared      map[string]int // a register's name, or a prefix and how many registers have it
	registers     map[string]int
	sharedOffsets map[string]int // -1 for the dynamic array
	labels        map[string]int
}

// decodeEntry decodes a body; header is the match of entryPattern.
func decodeEntry(preamble string, header []string, body string) *function {
	f := &function{name: header[1], maxThreadCount: 1024, constants: map[int]uint64{}, specials: map[int]specialRegister{}}
	d := &decoder{f, map[string]int{}, map[string]int{}, map[string]int{}, map[string]int{}}
	for parameter := range strings.SplitSeq(header[2], ",") {
		if fields := strings.Fields(parameter); len(fields) > 0 {
			f.parameters = append(f.parameters, fields[len(fields)-1])
		}
	}
	if match := threadsPattern.FindStringSubmatch(header[3]); match != nil {
		f.maxThreadCount = parseCount(match[1]) * parseCount(match[2]) * parseCount(match[3])
	}
	for _, declaration := range sharedPattern.FindAllString(preamble, -1) {
		d.declareShared(declaration)
	}
	var statements []string
	for statement := range strings.SplitSeq(body, ";") {
		statement = strings.TrimSpace(statement)
		for {
			label, rest, ok := strings.Cut(statement, ":")
			if !ok || strings.ContainsAny(label, ". \t") {
				break
			}
			d.labels[label], statement = len(statements), strings.TrimSpace(rest)
		}
		switch {
		case statement == "" || strings.HasPrefix(statement, ".pragma"):
		case strings.HasPrefix(statement, ".reg"):
			d.declareRegisters(statement)
		case strings.HasPrefix(statement, ".shared"), strings.HasPrefix(statement, ".extern"):
			d.declareShared(statement)
		default:
			statements = append(statements, statement)
		}
	}
	f.staticSharedBytes = (f.staticSharedBytes + 15) &^ 15
	for _, statement := range append(statements, "ret") {
		if err := catchFault(func() { f.instructions = append(f.instructions, d.decodeInstruction(statement)) }); err != nil {
			raiseFault("%s: %v", statement, err)
		}
	}
	// A branch to the end is an exit, so that those lanes do not count as diverged.
	for i := range f.instructions {
		if in := &f.instructions[i]; in.control == controlBranch {
			if target := f.instructions[in.target]; target.control == controlExit && target.guard < 0 {
				in.control = controlExit
			}
		}
	}
	return f
}

// parseCount parses a decimal number that defaults to 1.
func parseCount(text string) int {
	if text == "" {
		return 1
	}
	count, err := strconv.Atoi(text)
	if err != nil {
		raiseFault("invalid count %q", text)
	}
	return count
}

func (d *decoder) declareRegisters(statement string) {
	for _, name := range strings.Fields(strings.ReplaceAll(statement, ",", " "))[2:] {
		prefix, count, _ := strings.Cut(strings.TrimSuffix(name, ">"), "<")
		d.declared[prefix] = parseCount(count)
	}
}

func (d *decoder) declareShared(statement string) {
	match := sharedPattern.FindStringSubmatch(statement)
	if match == nil {
		raiseFault("unsupported declaration %q", statement)
	}
	if match[4] == "" {
		d.sharedOffsets[match[3]] = -1
		return
	}
	elementBytes := getTypeBits(match[2]) / 8
	alignment := max(parseCount(match[1]), elementBytes)
	// Give no more alignment than was declared, so that relying on more is a fault.
	offset := (d.staticSharedBytes + alignment - 1) / alignment * alignment
	if alignment < 16 && offset%(2*alignment) == 0 {
		offset += alignment
	}
	d.sharedOffsets[match[3]], d.staticSharedBytes = offset, offset+elementBytes*parseCount(match[4])
	if d.staticSharedBytes > maxStaticSharedBytes+16 {
		raiseFault("static shared memory exceeds %d bytes", maxStaticSharedBytes)
	}
}
