package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// file is a manifest on disk, in a commit, or on standard input.
type file struct {
	name     string
	inFolder bool        // It was found in a folder, and not named.
	info     fs.FileInfo // It is nil unless the file is on disk.
	open     func() (io.ReadCloser, error)

	// These are set by load.
	src  []byte
	crds []crd.CRD
}

// list returns each file that args stand for, once.
func (c *command) list(args []string) ([]file, error) {
	named := map[string]bool{}
	for _, arg := range args {
		named[realPath(arg)] = true
	}
	var files []file
	var errs []error
	seen := map[string]bool{}
	for _, arg := range args {
		names, err := c.expand(arg)
		errs = append(errs, inFile(arg, err))
		for _, name := range names {
			if target := realPath(name); !seen[target] {
				seen[target] = true
				files = append(files, c.fileAt(name, !named[target]))
			}
		}
	}
	return files, errors.Join(errs...)
}

// fileAt leaves a file that cannot be examined to fail when it is opened.
func (c *command) fileAt(name string, inFolder bool) file {
	if name != stdinArg {
		info, _ := os.Stat(name)
		return file{name: name, inFolder: inFolder, info: info, open: func() (io.ReadCloser, error) { return os.Open(name) }}
	}
	f := file{name: "<stdin>", open: func() (io.ReadCloser, error) { return io.NopCloser(c.stdin), nil }}
	if redirected, ok := c.stdin.(*os.File); ok {
		f.info, _ = redirected.Stat()
	}
	return f
}

// expand returns the manifests below arg if it is a folder, and otherwise arg.
func (c *command) expand(arg string) ([]string, error) {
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
		switch {
		case err != nil || entry.IsDir():
		case isManifestName(name):
			names = append(names, name)
		case entry.Type()&fs.ModeSymlink != 0 && isFolder(name):
			c.notify("passed over, as it is a link to a folder: %s; name it to have it read", name)
		}
		return err
	})
	return names, err
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// isManifestName leaves out hidden files, as gofmt does: editors and macOS leave them.
func isManifestName(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))) && !strings.HasPrefix(filepath.Base(name), ".")
}

// realPath looks through links, so that rewriting a file leaves them in place.
func realPath(name string) string {
	if target, err := filepath.EvalSymlinks(absolutePath(name)); err == nil {
		return target
	}
	return absolutePath(name)
}

// absolutePath looks through only the links that lead to the current folder, so that
// ".." means what it does to the system.
func absolutePath(name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	current, _ := os.Getwd() // Without it, name is the best there is.
	if target, err := filepath.EvalSymlinks(current); err == nil {
		current = target
	}
	return filepath.Join(current, name)
}

// load returns files with their text and CRDs, less those that it passes over.
func (c *command) load(files []file) ([]file, error) {
	var loaded []file
	err := c.readEach(files, func(f file, src []byte) (err error) {
		if f.crds, err = crd.ReadAll(src); err == nil {
			f.src = src
			loaded = append(loaded, f)
		}
		return err
	})
	return loaded, err
}

func crdsOf(files []file) []crd.CRD {
	var crds []crd.CRD
	for _, f := range files {
		crds = append(crds, f.crds...)
	}
	return crds
}

// readEach calls use for each file. It goes on after an error, so that one run
// names every broken file.
//
// A repository holds many files that only look like YAML or JSON, such as templates
// and broken test data. So if use fails for a file that was found in a folder, and
// the file cannot hold a CRD, that is a notice and no error.
func (c *command) readEach(files []file, use func(f file, src []byte) error) error {
	var errs []error
	for _, f := range files {
		src, err := f.read()
		if err == nil {
			if err = use(f, src); err != nil && f.inFolder && !f.mayMentionCRD() {
				c.notify("passed over, as it mentions no %s: %v", crd.Kind, inFile(f.name, err))
				continue
			}
		}
		errs = append(errs, inFile(f.name, err))
	}
	return errors.Join(errs...)
}

// read stops just past the size limit, which is enough to have the file refused. It
// does not read a loaded file again, since that may be a pipe.
func (f file) read() ([]byte, error) {
	if f.src != nil {
		return f.src, nil
	}
	input, err := f.open()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	var src bytes.Buffer
	if f.info != nil {
		src.Grow(int(min(f.info.Size(), manifest.MaxSize+1)) + bytes.MinRead)
	}
	_, err = src.ReadFrom(io.LimitReader(input, manifest.MaxSize+1))
	return src.Bytes(), err
}

// crdMention matches the kind of a CRD also in UTF-16, which has a zero byte between
// its letters.
var crdMention = regexp.MustCompile(strings.Join(strings.Split(crd.Kind, ""), `\x00?`))

// mayMentionCRD works for a file that is too large to load, or cannot be decoded.
func (f file) mayMentionCRD() bool {
	input, err := f.open()
	if err != nil {
		return true
	}
	defer input.Close()
	return crdMention.MatchReader(bufio.NewReader(input))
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
