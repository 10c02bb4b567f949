package losses_test

import (
	"os"
	"strings"
	"testing"
)

func TestTheReadmeQuotesTheExample(t *testing.T) {
	var texts []string
	for _, name := range []string{"../README.md", "example_test.go"} {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, strings.Join(strings.Fields(string(text)), " "))
	}
	_, rest, _ := strings.Cut(texts[0], "```go ")
	if quoted, _, _ := strings.Cut(rest, " ```"); quoted == "" || !strings.Contains(texts[1], quoted) {
		t.Errorf("ExampleSinkhorn lacks these lines of the README: %s", quoted)
	}
}
