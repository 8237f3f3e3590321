package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/gittree"
)

const gitPrefix = "git:"

func isGitBaseline(arg string) bool { return strings.HasPrefix(arg, gitPrefix) }

// release is one commit of one repository, and the CRDs read from it so far.
type release struct {
	tree gittree.Tree
	ref  string
	crds []crd.CRD
}

// readCommit returns the CRDs that the input paths held at ref, and those of the
// loaded inputs that were elsewhere then.
func (c *command) readCommit(ref string, inputs []file) ([]crd.CRD, error) {
	var releases []*release // The inputs may be in several repositories.
	for _, arg := range c.inputs {
		folder := realPath(arg)
		if !isFolder(folder) {
			folder = filepath.Dir(folder)
		}
		tree, err := gittree.Open(folder, ref)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(releases, func(r *release) bool { return r.tree == tree })
		if i < 0 {
			i, releases = len(releases), append(releases, &release{tree: tree, ref: ref})
		}
		if err := c.readPath(releases[i], arg); err != nil {
			return nil, err
		}
	}
	var crds []crd.CRD
	for _, r := range releases {
		if err := c.readMoved(r, inputs); err != nil {
			return nil, err
		}
		if r.tree.IsCheckedOut() {
			c.notify("%s is the commit that is checked out, so only changes that are not committed can show", ref)
		}
		crds = append(crds, r.crds...)
	}
	if len(crds) == 0 && len(namesOf(crdsOf(inputs))) > 0 {
		return nil, fmt.Errorf("it shares no CRD with the input: the commit does not have %s\n%s", someOf(namesOf(crdsOf(inputs))), adviceForNewCRD)
	}
	return crds, nil
}

// readPath reads what was at arg. If nothing was, and arg is now a link, it reads
// what was at the link's target.
func (c *command) readPath(r *release, arg string) error {
	for _, absolute := range slices.Compact([]string{absolutePath(arg), realPath(arg)}) {
		name, inside := r.tree.Name(absolute)
		if !inside {
			continue
		}
		names, wasFolder, err := r.tree.List(name)
		if err != nil {
			return inFile(name, err)
		}
		if len(names) > 0 {
			files, err := c.load(r.files(names, wasFolder))
			r.crds = append(r.crds, crdsOf(files)...)
			return err
		}
	}
	return nil
}

// readMoved searches the whole commit for each input CRD that was not at the input
// paths. Taking it for new would strip its released defaults. The search goes by the
// CRD's name, because git sees a rename only once it is staged, and only if most of
// the file has stayed the same.
func (c *command) readMoved(r *release, inputs []file) error {
	for _, input := range inputs {
		for _, name := range namesOf(input.crds) {
			if slices.Contains(namesOf(r.crds), name) {
				continue
			}
			holders, err := c.filesWithCRD(r, name)
			if err != nil {
				return err
			}
			for _, holder := range holders {
				c.notify("%s was in %s", name, holder.name)
				crds, err := c.movedWith(r, holder, name, input.inFolder)
				if err != nil {
					return err
				}
				r.crds = append(r.crds, crds...)
			}
		}
	}
	return nil
}

// filesWithCRD returns the files of the commit that define a CRD. If some are gone
// since, it returns only those, as the others are likely copies for tests.
func (c *command) filesWithCRD(r *release, crdName string) ([]file, error) {
	names, err := r.tree.Search(crdName)
	if err != nil {
		return nil, err
	}
	gone := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !r.tree.IsGone(name) })
	for _, candidates := range [][]string{gone, names} {
		files, err := c.load(slices.DeleteFunc(r.files(candidates, true), func(f file) bool { return !f.mayMentionCRD() }))
		files = slices.DeleteFunc(files, func(f file) bool { return !slices.Contains(namesOf(f.crds), crdName) })
		if err != nil || len(files) > 0 {
			return files, err
		}
	}
	return nil, nil
}

// movedWith returns the named CRD from holder. If that file is gone, it also returns
// what is likely to have moved with it, so that a CRD which was lost in the move
// shows as missing: the rest of the file, and for an input folder the files beside it.
func (c *command) movedWith(r *release, holder file, crdName string, inFolder bool) ([]crd.CRD, error) {
	name := strings.TrimPrefix(holder.name, r.ref+":")
	switch {
	case !r.tree.IsGone(name):
		return slices.DeleteFunc(holder.crds, func(other crd.CRD) bool { return other.Name != crdName }), nil
	case !inFolder:
		return holder.crds, nil
	}
	names, _, listErr := r.tree.List(path.Dir(name))
	names = slices.DeleteFunc(names, func(other string) bool { return path.Dir(other) != path.Dir(name) || !r.tree.IsGone(other) })
	files, err := c.load(r.files(names, true))
	return crdsOf(files), errors.Join(listErr, err)
}

// files names each file as git does, as in v1.4.0:config/crd.yaml. Of those in a
// folder it returns only the manifests.
func (r *release) files(names []string, inFolder bool) []file {
	var files []file
	for _, name := range names {
		if inFolder && !isManifestName(name) {
			continue
		}
		files = append(files, file{name: r.ref + ":" + name, inFolder: inFolder, open: func() (io.ReadCloser, error) {
			src, err := r.tree.Read(name)
			return io.NopCloser(bytes.NewReader(src)), err
		}})
	}
	return files
}
