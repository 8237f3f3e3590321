package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// readEach calls use once for each file that args stand for. It goes on after an
// error, so that one run names every broken file.
//
// A repository holds many files that only look like YAML or JSON, such as templates
// and broken test data. So if use fails for a file that was found in a folder, and
// the file cannot hold a CRD, that is a notice and no error.
func (c *command) readEach(args []string, use func(name string, src []byte) error) error {
	named := map[string]bool{}
	for _, arg := range args {
		named[realPath(arg)] = true
	}
	var errs []error
	seen := map[string]bool{}
	for _, arg := range args {
		names, err := expand(arg)
		errs = append(errs, inFile(arg, err))
		for _, name := range names {
			target := realPath(name)
			if seen[target] {
				continue
			}
			seen[target] = true
			err := c.readOne(name, use)
			if err != nil && !named[target] && !mayMentionCRD(name) {
				fmt.Fprintf(c.stderr, "schemadefaults: passed over, as it mentions no %s: %v\n", crd.Kind, err)
				continue
			}
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (c *command) readOne(name string, use func(name string, src []byte) error) error {
	src, err := c.read(name)
	if name == stdinArg {
		name = "<stdin>"
	}
	if err == nil {
		err = use(name, src)
	}
	return inFile(name, err)
}

// mayMentionCRD reports whether a file has the kind of a CRD in it, or cannot be
// read. The file may be too large to load, and may be UTF-16 that is not valid. In
// UTF-16, ASCII letters differ only by the zero bytes between them.
func mayMentionCRD(name string) bool {
	file, err := os.Open(name)
	if err != nil {
		return true
	}
	defer file.Close()
	var text []byte
	for chunk := make([]byte, 64<<10); ; {
		n, err := file.Read(chunk)
		// The word may have begun at the end of the chunk before.
		text = append(text[max(0, len(text)-len(crd.Kind)):], bytes.ReplaceAll(chunk[:n], []byte{0}, nil)...)
		if bytes.Contains(text, []byte(crd.Kind)) {
			return true
		}
		if err != nil {
			return !errors.Is(err, io.EOF)
		}
	}
}

// inFile puts err in the form FILE:LINE: CAUSE, which editors can follow.
func inFile(name string, err error) error {
	var located *manifest.Error
	var system *fs.PathError
	switch {
	case err == nil:
		return nil
	case errors.As(err, &located):
		return fmt.Errorf("%s:%d: %s", name, located.Line, located.Cause)
	case errors.As(err, &system) && system.Path == name:
		err = system.Err
	}
	return fmt.Errorf("%s: %w", name, err)
}

// realPath looks through links, so that rewriting a file leaves them in place.
func realPath(name string) string {
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	if absolute, err := filepath.Abs(name); err == nil {
		return absolute
	}
	return name
}

// expand returns the manifests below arg if it is a folder, and otherwise arg.
func expand(arg string) ([]string, error) {
	if arg == stdinArg {
		return []string{arg}, nil
	}
	info, err := os.Stat(arg)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{arg}, nil
	}
	var names []string
	// The separator makes the walk follow arg if it is a link.
	err = filepath.WalkDir(arg+string(filepath.Separator), func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		// As for gofmt, hidden files do not count: editors and macOS leave them.
		extension := strings.ToLower(filepath.Ext(name))
		if slices.Contains([]string{".yaml", ".yml", ".json"}, extension) && !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, name)
		}
		return nil
	})
	return names, err
}

// read stops just past the size limit, which is enough to have the file refused.
func (c *command) read(name string) ([]byte, error) {
	var src bytes.Buffer
	input := c.stdin
	if name != stdinArg {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil {
			src.Grow(int(min(info.Size(), manifest.MaxSize+1)) + bytes.MinRead)
		}
		input = file
	}
	_, err := src.ReadFrom(io.LimitReader(input, manifest.MaxSize+1))
	return src.Bytes(), err
}
