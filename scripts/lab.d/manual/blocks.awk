# SPDX-License-Identifier: GPL-2.0
#
# Print the one block of commands that holds ENVIRON["TEXT"], or with no TEXT, where each block
# starts. A block of commands is a fenced one that names no language.

!fenced && /^```/ { fenced = 1; commands = $0 == "```"; start = FNR; block = ""; next }
fenced && /^```/ {
	fenced = 0
	if (commands && ENVIRON["TEXT"] == "")
		print FILENAME ":" start
	else if (commands && index(block, ENVIRON["TEXT"]) && !found++)
		printf "%s:%d\n%s", FILENAME, start, block
}
fenced { block = block $0 "\n" }
END {
	if (ENVIRON["TEXT"] != "" && found != 1) {
		printf "%s has %d blocks with '%s'\n", FILENAME, found, ENVIRON["TEXT"] >"/dev/stderr"
		exit 1
	}
}
