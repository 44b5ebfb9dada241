// Package todo renders todo.txt lines as a checklist.
package todo

import "strings"

// Options say how a line is rendered.
type Options struct {
	Bullet string
}

var months = map[string]string{
	"01": "Jan", "02": "Feb", "03": "Mar", "04": "Apr", "05": "May", "06": "Jun",
	"07": "Jul", "08": "Aug", "09": "Sep", "10": "Oct", "11": "Nov", "12": "Dec",
}

// Due gives a date such as 2024-03-01 in words.
func Due(date string) string {
	parts := strings.Split(date, "-")
	return strings.TrimLeft(parts[2], "0") + " " + months[parts[1]] + " " + parts[0]
}

// Render gives one line of the checklist.
func Render(line string, opts Options) string {
	box := "[ ] "
	if strings.HasPrefix(line, "x ") {
		box, line = "[x] ", line[2:]
	}
	text, date, dated := strings.Cut(line, " due:")
	text = strings.Join(strings.Fields(text), " ")
	if dated {
		text += " (" + Due(date) + ")"
	}
	return opts.Bullet + box + text
}
