package data

import (
	"maps"
	"math"
	"slices"
)

const (
	// maxCopies is the most copies of a row before it can be a point mass.
	maxCopies = 16
	// fewDistinctValues is the count of distinct values up to which data are discrete.
	fewDistinctValues = 12
	// maxDiscreteValues is the most distinct values of a discrete column.
	maxDiscreteValues = 256
)

// A repetition is the likely reason why a row occurs more than once.
type repetition int

const (
	duplicate   repetition = iota // one observation was recorded several times
	coincidence                   // rounded observations agree by chance
	commonValue                   // as described by Table.Split
)

// Split holds out about the given fraction of the rows. They are selected by a
// hash of the seed and their values, so the row order does not matter. Both
// results are ascending row indices.
//
// Copies of a row stay on one side. The exception is a common value, which
// independent observations repeat, such as a rating or a row of zeros. Its
// occurrences are split individually, or training might never see it.
func (t *Table) Split(fraction float64, seed uint64) (training, heldOut []int32) {
	return t.split(fraction, seed, t.getRepetitions)
}

// SplitFormat1 is [Table.Split] with the common values of a run that has no column types: rows
// with more than 16 copies, in a table of integers or as over 1% of the rows. Such a run resumes with it.
func (t *Table) SplitFormat1(fraction float64, seed uint64) (training, heldOut []int32) {
	return t.split(fraction, seed, func() map[uint32]repetition {
		isInteger := !slices.ContainsFunc(t.summaries, func(s columnSummary) bool { return s.fractional })
		copyCounts, _ := t.countRepeatedRows()
		repetitions := map[uint32]repetition{}
		for hash, copies := range copyCounts {
			if copies > maxCopies && (isInteger || 100*copies > t.rows) {
				repetitions[hash] = commonValue
			}
		}
		return repetitions
	})
}

func (t *Table) split(fraction float64, seed uint64, getRepetitions func() map[uint32]repetition) (training, heldOut []int32) {
	if t.Rows() == 0 {
		return nil, nil
	}
	if !(fraction > 0) {
		fraction = 0
	}
	salt, repetitions := mixHash(seed, 0), getRepetitions()
	getRank := func(i int) int32 { return int32(mixHash(salt, uint64(t.getRowHash(i)))) }
	rows := make([]int32, 0, t.rows) // first the sorted ranks, then the result
	for i := range t.rows {
		if repetitions[t.getRowHash(i)] != commonValue {
			rows = append(rows, getRank(i))
		}
	}
	slices.Sort(rows)
	var threshold int32
	if len(rows) > 0 {
		threshold = rows[min(int(math.Round(min(fraction, 1)*float64(len(rows)))), len(rows)-1)]
	}

	rows = rows[:t.rows]
	front, back := 0, len(rows)
	for i := range rows {
		isHeldOut := getRank(i) < threshold
		if repetitions[t.getRowHash(i)] == commonValue {
			isHeldOut = float64(mixHash(salt, uint64(i))) < fraction*math.MaxUint64
		}
		if isHeldOut {
			back--
			rows[back] = int32(i)
		} else {
			rows[front] = int32(i)
			front++
		}
	}
	slices.Reverse(rows[back:])
	return rows[:front:front], rows[back:]
}

// Deduplicate returns the given row indices without later copies of a row.
// It keeps common values (see [Table.Split]) and rows that agree by chance after rounding.
func (t *Table) Deduplicate(rows []int32) []int32 {
	if t.Rows() == 0 {
		return nil
	}
	repetitions, isSeen := t.getRepetitions(), map[uint32]bool{}
	return slices.DeleteFunc(slices.Clone(rows), func(i int32) bool {
		hash := t.getRowHash(int(i))
		isCopy := isSeen[hash] && repetitions[hash] == duplicate
		isSeen[hash] = true
		return isCopy
	})
}

func (t *Table) getRowHash(i int) uint32 { return t.blocks[i/blockRows].rowHashes[i%blockRows] }

func (t *Table) getRepetitions() map[uint32]repetition {
	t.repetitionsOnce.Do(func() { t.repetitions = t.classifyRepetitions() })
	return t.repetitions
}

// classifyRepetitions maps row hashes to repetitions. Common values are the rows of
// a table with few distinct rows, those far more frequent than the median row,
// and those of a discrete table that its marginal frequencies explain.
func (t *Table) classifyRepetitions() map[uint32]repetition {
	copyCounts, distinctCount := t.countRepeatedRows()
	if len(copyCounts) == 0 {
		return nil
	}
	medianCopies := 1
	if index := distinctCount/2 - (distinctCount - len(copyCounts)); index >= 0 {
		medianCopies = slices.Sorted(maps.Values(copyCounts))[index]
	}
	valueCounts, isOnGrid := t.countValues(distinctCount)
	isDiscrete := isOnGrid && !slices.ContainsFunc(valueCounts, func(counts map[uint64]int) bool { return len(counts) > maxDiscreteValues })
	repetitions := map[uint32]repetition{}
	for i := range t.rows {
		hash := t.getRowHash(i)
		copies, ok := copyCounts[hash]
		if !ok {
			continue
		}
		delete(copyCounts, hash)
		expectedCopies := float64(t.rows)
		for j, counts := range valueCounts {
			expectedCopies *= float64(counts[math.Float64bits(t.At(i, j)+0)]) / float64(t.rows)
		}
		isExplained := valueCounts != nil && 5*expectedCopies >= float64(copies)
		isPointMass := copies > maxCopies && copies >= 4*medianCopies && (isDiscrete || 100*copies > t.rows)
		if distinctCount <= fewDistinctValues || isPointMass || isDiscrete && isExplained {
			repetitions[hash] = commonValue
		} else if isExplained && (isOnGrid || medianCopies == 1) {
			repetitions[hash] = coincidence
		}
	}
	return repetitions
}

// countRepeatedRows returns the count of each row hash that occurs more than once, and the number of distinct hashes.
func (t *Table) countRepeatedRows() (copyCounts map[uint32]int, distinctCount int) {
	hashes := make([]uint32, t.rows)
	for i := range hashes {
		hashes[i] = t.getRowHash(i)
	}
	slices.Sort(hashes)
	copyCounts = map[uint32]int{}
	for start, end := 0, 0; start < len(hashes); start, distinctCount = end, distinctCount+1 {
		for end < len(hashes) && hashes[end] == hashes[start] {
			end++
		}
		if end-start > 1 {
			copyCounts[hashes[start]] = end - start
		}
	}
	return copyCounts, distinctCount
}

// countValues returns the count of each value of each column, by its bits, or nil if a
// column has very many. isOnGrid says that each column's values recur in distinct rows or fill a grid.
func (t *Table) countValues(distinctRowCount int) (valueCounts []map[uint64]int, isOnGrid bool) {
	const maxCountedValues = 10_000
	isOnGrid = true
	for j := range t.Columns {
		counts := map[uint64]int{}
		for i := range t.rows {
			if counts[math.Float64bits(t.At(i, j)+0)]++; len(counts) > maxCountedValues {
				return nil, false
			}
		}
		isOnGrid = isOnGrid && (len(counts) <= max(fewDistinctValues, distinctRowCount/2) || fillsGrid(counts, t.summaries[j]))
		valueCounts = append(valueCounts, counts)
	}
	return valueCounts, isOnGrid
}

func fillsGrid(counts map[uint64]int, s columnSummary) bool {
	var values []float64
	for bits := range counts {
		if value := math.Float64frombits(bits); !math.IsNaN(value) {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	minGap := math.Inf(1)
	for i := 1; i < len(values); i++ {
		minGap = min(minGap, values[i]-values[i-1])
	}
	return !s.fractional && minGap == 1 || s.maximum-s.minimum <= 5*minGap*float64(len(values))
}
