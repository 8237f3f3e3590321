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

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// readEach calls use once for each file that args stand for. It goes on after an
// error, so that one run names every broken file.
func (c *command) readEach(args []string, use func(name string, src []byte) error) error {
	var errs []error
	seen := map[string]bool{}
	for _, arg := range args {
		names, err := expand(arg)
		errs = append(errs, inFile(arg, err))
		for _, name := range names {
			if target := realPath(name); !seen[target] {
				seen[target] = true
				src, err := c.read(name)
				if name == stdinArg {
					name = "<stdin>"
				}
				if err == nil {
					err = use(name, src)
				}
				errs = append(errs, inFile(name, err))
			}
		}
	}
	return errors.Join(errs...)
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

// replaceFiles writes every new file before it renames any, so that a full disk
// or a read-only folder leaves all of them as they were.
func replaceFiles(results []result) error {
	type staged struct{ name, temporary, target string }
	var pending []staged
	defer func() {
		for _, file := range pending {
			_ = os.Remove(file.temporary) // there is already an error to report
		}
	}()
	for _, r := range results {
		if r.changed {
			target := realPath(r.name)
			temporary, err := writeBeside(target, r.text)
			if err != nil {
				return inFile(r.name, err)
			}
			pending = append(pending, staged{r.name, temporary, target})
		}
	}
	for ; len(pending) > 0; pending = pending[1:] {
		if err := os.Rename(pending[0].temporary, pending[0].target); err != nil {
			return inFile(pending[0].name, err)
		}
	}
	return nil
}

// writeBeside returns the name of a new file with the folder and mode of target.
func writeBeside(target string, text []byte) (string, error) {
	info, err := os.Stat(target)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", errors.New("-w can only rewrite a regular file")
	}
	file, err := os.CreateTemp(filepath.Dir(target), ".schemadefaults-*")
	if err != nil {
		return "", err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Chmod(info.Mode()), file.Sync(), file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}
