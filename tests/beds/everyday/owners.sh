# Root unpacks an archive of other users' files, as most release archives are, and packs them again.
echo data > file
tar -cf theirs.tar --owner=1234 --group=5678 file
tar -rf theirs.tar --owner=0 --group=0 --transform=s/file/roots/ file
elsewhere=$(mktemp -d)
for folder in "$elsewhere" unpacked; do
    mkdir -p "$folder"
    attempt tar -xf theirs.tar -C "$folder"
    tar -c --numeric-owner -C "$folder" file roots | tar -tv --numeric-owner | awk '{ print $1, $2, $NF }'
done
attempt cp -a "$elsewhere/file" copied
stat -c '%u:%g %n' copied
rm -r "$elsewhere" unpacked copied
