# Archives and copies keep modes, times, links and holes.
list() { (cd "$1" && find . -mindepth 1 ! -type l -printf '%M %n %TY %p\n' -o -printf '%p -> %l\n' | sort); }
mkdir -p tree/private tree/shared
echo 'echo hello' > tree/program
echo secret > 'tree/private/clé à molette'
ln tree/program tree/hard
ln -s program tree/soft
truncate -s 10M tree/sparse
chmod 755 tree/program
chmod 400 tree/private/*
chmod 700 tree/private
chmod 1777 tree/shared
python3 -c 'import os; os.setxattr("tree/program", "user.origin", b"here")'
find tree -exec touch -h -d 2001-02-03 {} +

mkdir untarred
tar --xattrs --sparse -czf tree.tar.gz -C tree .
tar --xattrs -xpf tree.tar.gz -C untarred
(cd tree && zip -qry ../tree.zip .)
unzip -q tree.zip -d unzipped
rsync -aHXS tree/ synced
elsewhere=$(mktemp -d)
cp -a tree "$elsewhere/tree"
mv "$elsewhere/tree" moved
rmdir "$elsewhere"
for copy in untarred unzipped synced moved; do
    list $copy
    python3 -c 'import os, sys; print(sys.argv[1], os.listxattr(sys.argv[1]))' $copy/program
done
du -k untarred/sparse
