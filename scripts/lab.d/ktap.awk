# SPDX-License-Identifier: GPL-2.0
#
# Print "pass NAME", "fail NAME" or "skip NAME" for each test in KTAP. A test with subtests is
# printed only if it failed and none of them did. A plan that was not met counts as a failure.
# A failure is followed by its first diagnostics, each as "note TEXT".

{
	sub(/\r$/, "")
	match($0, /^ */)
	depth = RLENGTH
	line = substr($0, depth + 1)
}

depth == 0 && line ~ /^1\.\.[0-9]+/ {
	planned += substr(line, 4)
}

line ~ /^# / && noted++ < 20 { notes = notes "note " substr(line, 3) "\n" }

line ~ /^Bail out!/ { print "fail", line }

line ~ /^(not )?ok [0-9]+/ {
	result = line ~ /^not/ ? "fail" : toupper(line) ~ /# *(SKIP|XFAIL|TODO)/ ? "skip" : "pass"
	sub(/^(not )?ok [0-9]+ *(- )?/, "", line)
	# Subtests are printed before their parent, so a parent's result follows a more indented one.
	parent = depth < last_depth
	if (!parent || (result == "fail" && !failed_below))
		printf "%s %s\n%s", result, line, result == "fail" ? notes : ""
	notes = ""
	noted = 0
	failed_below = depth > 0 && (failed_below || result == "fail")
	last_depth = depth
	if (depth == 0)
		reported++
}

END {
	if (!planned)
		print "fail printed no KTAP plan, or an empty one"
	else if (reported != planned)
		print "fail planned " planned " tests but reported " reported + 0
}
