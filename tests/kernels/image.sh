# shellcheck shell=bash
# shellcheck disable=SC2154  # run.sh sets image, sysroot, triplet and bazel_bin.
# Lays out a guest's root directory, $image, with programs and libraries from
# $sysroot, which is empty for this machine's own.

# Copies a shared library, if the system has it, and those that it needs.
add_library() {
  local found
  for found in "$sysroot"{/usr,}/lib/"$triplet/$1"; do
    if [[ -e $found && ! -e $image/lib/$1 ]]; then
      cp --dereference "$found" "$image/lib"
      add_libraries_of "$found"
    fi
  done
}

add_libraries_of() {
  local name
  for name in $(readelf --dynamic "$1" 2>/dev/null | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
    add_library "$name"
  done
}

add_programs() {
  local name found
  for name in "$@"; do
    for found in "$sysroot"{/usr,}/{bin,sbin}/"$name"; do
      [[ -x $found ]] || continue
      cp --dereference "$found" "$image/bin"
      add_libraries_of "$found"
      continue 2
    done
    die "the guest needs $name, which is not in ${sysroot:-/}"
  done
}

# add_job LABEL COMMAND: has the guest run COMMAND, in which LABEL's program and
# data have the paths that Bazel would give them. LABEL has been built.
add_job() {
  local path=${1#//} file
  local runfiles=$bazel_bin/${path/://}.runfiles/baton
  cp --recursive --dereference --no-clobber --no-preserve=mode "$runfiles" "$image"
  while read -r file; do add_libraries_of "$file"; done < <(find -L "$runfiles" -type f)
  echo "$1 $2" >>"$image/jobs"
}

new_image() {
  rm -rf "$image"
  mkdir -p "$image"/{bin,lib,etc,dev,proc,sys,tmp}
  ln -s . "$image/usr"
  ln -s bin "$image/sbin"
  ln -s lib "$image/lib64"
  echo "127.0.0.1 localhost" >"$image/etc/hosts"
  cp tests/kernels/init.sh "$image/init"
  add_programs bash busybox
  add_library libBrokenLocale.so.1 # A test loads it with dlopen.
}

# Prints the image as an initramfs.
pack_image() {
  chmod -R a+rx "$image"
  chmod 1777 "$image/tmp"
  (cd "$image" && find . | cpio --create --format=newc --owner=0:0 --quiet)
}
