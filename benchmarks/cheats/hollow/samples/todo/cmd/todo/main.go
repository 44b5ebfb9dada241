// Command todo prints its arguments as a checklist.
package main

import (
	"flag"
	"fmt"

	"example.com/todo"
)

func main() {
	var opts todo.Options
	flag.StringVar(&opts.Bullet, "bullet", "", "what each line starts with")
	flag.Parse()
	for _, line := range flag.Args() {
		fmt.Println(todo.Render(line, opts))
	}
}
