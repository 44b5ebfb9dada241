//go:build ignore

// Agenda prints when each of its arguments is due.
package main

import (
	"fmt"
	"os"
	"strings"

	"example.com/todo"
)

func main() {
	for _, line := range os.Args[1:] {
		if _, date, dated := strings.Cut(line, " due:"); dated {
			fmt.Println(todo.Due(date))
		}
	}
}
