# SPDX-License-Identifier: GPL-2.0
#
# awk -f ftrace-compare.awk DIFFERENCES UNLOADED LOADED
#
# Compare two runs of ftracetest. A case passes only if it passes in both. It is skipped if it
# has some other result in both, or if DIFFERENCES explains it.

FILENAME == ARGV[1] {
	if (/^[^#\t]/)
		explained[$0]
	next
}

{ run = FILENAME == ARGV[2] ? "unloaded" : "loaded" }

/^1\.\.[0-9]+/ { planned[run] = substr($0, 4) + 0 }

/^(not )?ok [0-9]+ / {
	outcome = $1 == "not" ? "fails" : "passes"
	sub(/^(not )?ok /, "")
	number = $1
	sub(/^[0-9]+ +/, "")
	if (match($0, / # [A-Za-z]+$/)) {
		outcome = "is " substr($0, RSTART + 3)
		$0 = substr($0, 1, RSTART - 1)
	}
	name[number] = $0
	result[run, number] = outcome
}

END {
	if (!planned["unloaded"] || planned["unloaded"] != planned["loaded"])
		print "fail the two runs do not have the same plan"
	for (i = 1; i <= planned["unloaded"]; i++) {
		before = result["unloaded", i]
		after = result["loaded", i]
		if (before == "" || after == "")
			missing++
		else if (before == after)
			print (after == "passes" ? "pass " name[i] : "skip " name[i] ": " after " either way")
		else
			print (name[i] in explained ? "skip " : "fail ") name[i] ": " before " unloaded, " after " loaded"
	}
	if (missing)
		print "fail " missing " cases did not run both ways"
}
