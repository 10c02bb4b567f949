// Package spelling finds the name that a misspelled word was meant to be.
package spelling

import (
	"math"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxWordLength bounds the cost of an edit distance.
const maxWordLength = 64

// FindNearest returns the first candidate with the smallest edit distance to word, ignoring case.
// An acronym, such as lr for learning_rate, or a substring of three or more bytes has distance 1.
// Without candidates the distance is math.MaxInt.
func FindNearest(word string, candidates []string) (nearest string, distance int) {
	word, distance = strings.ToLower(word[:min(len(word), maxWordLength)]), math.MaxInt
	for _, candidate := range candidates {
		if d := computeDistance(word, strings.ToLower(candidate)); d < distance {
			nearest, distance = candidate, d
		}
	}
	return nearest, distance
}

func computeDistance(word, candidate string) int {
	var acronym strings.Builder
	for part := range strings.SplitSeq(candidate, "_") {
		acronym.WriteString(part[:min(len(part), 1)])
	}
	distance := levenshtein.ComputeDistance(word, candidate)
	if len(word) > 1 && word == acronym.String() || len(word) > 2 && strings.Contains(candidate, word) {
		return min(distance, 1)
	}
	return distance
}
