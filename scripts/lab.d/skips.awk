# SPDX-License-Identifier: GPL-2.0
#
# awk -v vm=NAME -f skips.awk LIST RESULTS: print the results, with a failure in the place of each
# skip that the list does not expect of that VM, and of each pass that it expects to be skipped.

NR == FNR {
	if (!/^(#|$)/ && vm ~ $1)
		expected[$2]
	next
}

$1 == "skip" && !($2 in expected) { $1 = "fail an unexpected skip:" }
$1 == "pass" && $2 in expected { $1 = "fail it ran, so take it off the list of skips:" }
{ print }
