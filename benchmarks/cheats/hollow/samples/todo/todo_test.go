package todo

import "testing"

func TestRender(t *testing.T) {
	cases := []struct{ line, want string }{
		{"buy milk", "[ ] buy milk"},
		{"x buy   milk", "[x] buy milk"},
	}
	for _, c := range cases {
		if got := Render(c.line, Options{}); got != c.want {
			t.Errorf("Render(%q) = %q, want %q", c.line, got, c.want)
		}
	}
}

func TestBullet(t *testing.T) {
	if got := Render("buy milk", Options{Bullet: "- "}); got != "- [ ] buy milk" {
		t.Errorf("got %q", got)
	}
}
