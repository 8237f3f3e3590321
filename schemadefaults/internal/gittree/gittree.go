// Package gittree reads files as they were at a commit, by running git.
package gittree

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Tree is the files of one commit. Their names start at the top of the repository,
// and have forward slashes.
type Tree struct {
	top, commit string
}

// Open returns the tree at ref, in the repository that holds folder.
func Open(folder, ref string) (Tree, error) {
	top, err := git(folder, "", "rev-parse", "--show-toplevel")
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return Tree{}, errors.New("git is not installed, or not on the PATH")
	case err != nil && strings.Contains(err.Error(), "not a git repository"):
		return Tree{}, fmt.Errorf("%s is not in a git repository", folder)
	case err != nil:
		return Tree{}, err
	}
	t := Tree{top: strings.TrimSuffix(string(top), "\n")}
	if t.commit, err = t.commitOf(ref); err != nil {
		return Tree{}, fmt.Errorf("the repository %s has no tag, branch or commit %q; "+
			"a clone may lack it until you run \"git fetch --tags\", with --unshallow if it is shallow", t.top, ref)
	}
	return t, nil
}

func (t Tree) commitOf(ref string) (string, error) {
	out, err := git(t.top, "", "rev-parse", "--verify", "--quiet", "--end-of-options", ref+"^{commit}")
	return string(bytes.TrimSpace(out)), err
}

// IsCheckedOut reports whether t is the commit that the work tree is at.
func (t Tree) IsCheckedOut() bool {
	head, err := t.commitOf("HEAD")
	return err == nil && head == t.commit
}

// Name returns the name in t for an absolute path, or false if that is outside the
// repository. It leaves the links inside the repository as they are, since they may
// have pointed elsewhere at the commit.
func (t Tree) Name(absolute string) (name string, inside bool) {
	top, err := os.Stat(t.top)
	for folder := absolute; err == nil; folder = filepath.Dir(folder) {
		if info, err := os.Stat(folder); err == nil && os.SameFile(info, top) {
			name, err = filepath.Rel(folder, absolute)
			return filepath.ToSlash(name), err == nil
		}
		if folder == filepath.Dir(folder) {
			break
		}
	}
	return "", false
}

// IsGone reports whether the work tree no longer has the named file.
func (t Tree) IsGone(name string) bool {
	_, err := os.Lstat(filepath.Join(t.top, filepath.FromSlash(name)))
	return err != nil
}

// List returns the files at or below name, and whether name is a folder. There are
// none if it does not exist.
func (t Tree) List(name string) (names []string, isFolder bool, err error) {
	id, kind, err := t.resolve(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, false, nil
	case err != nil:
		return nil, false, err
	case kind == "blob":
		return []string{name}, false, nil
	}
	out, err := git(t.top, "", "ls-tree", "-r", "-z", "--name-only", id)
	for _, below := range splitNames(out) {
		names = append(names, path.Join(name, below))
	}
	return names, true, err
}

// Read returns the content of a file that List or Search has named.
func (t Tree) Read(name string) ([]byte, error) {
	id, _, err := t.resolve(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("it is a link whose target is not in the commit")
	}
	if err != nil {
		return nil, err
	}
	return git(t.top, "", "cat-file", "blob", id)
}

// Search returns the files that hold text.
func (t Tree) Search(text string) ([]string, error) {
	out, err := git(t.top, "", "grep", "--no-color", "--no-recurse-submodules", "-l", "-z", "-F", "-e", text, t.commit, "--")
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) && exit.ExitCode() == 1 {
		return nil, nil // Nothing matches.
	}
	names := splitNames(out)
	for i := range names {
		names[i] = strings.TrimPrefix(names[i], t.commit+":")
	}
	return names, err
}

// resolve returns the object that name leads to. It follows links within the commit,
// so that a link never leads to a file of today.
func (t Tree) resolve(name string) (id, kind string, err error) {
	if name == "." {
		return t.commit + "^{tree}", "tree", nil
	}
	out, err := git(t.top, t.commit+":"+name+"\n", "cat-file", "--batch-check=%(objecttype) %(objectname)", "--follow-symlinks")
	if err != nil {
		return "", "", err
	}
	switch kind, id, _ = strings.Cut(strings.TrimSpace(string(out)), " "); kind {
	case "blob", "tree":
		return id, kind, nil
	case "symlink":
		return "", "", errors.New("it is a link that leads out of the repository")
	}
	return "", "", fs.ErrNotExist
}

func splitNames(out []byte) []string {
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == 0 })
}

// git returns the output of a command that is run in folder.
func git(folder, stdin string, args ...string) ([]byte, error) {
	cmd := exec.Command("git", append([]string{"-C", folder}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Env = append(os.Environ(), "LC_ALL=C") // Open reads a message.
	if os.Getenv("GIT_WORK_TREE") == "" {
		// A hook is given GIT_DIR alone, with which git takes folder for the top.
		cmd.Env = slices.DeleteFunc(cmd.Env, func(setting string) bool { return strings.HasPrefix(setting, "GIT_DIR=") })
	}
	out, err := cmd.Output()
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		return nil, fmt.Errorf("git %s: %w: %s", args[0], err, bytes.TrimSpace(exit.Stderr))
	}
	return out, err
}
