# SPDX-License-Identifier: GPL-2.0
#
# Print "pass NAME", "fail NAME" or "skip NAME" for the module's KUnit cases in a console log.
# They run at every load. The first counts, because tests inject faults into later ones.

{
	sub(/\r$/, "")
	sub(/^(\[[^]]*\])+ /, "")
}

/^    # Subtest: / {
	suite = $3 ~ /^pmuclock/ && !seen[$3]++ ? $3 : ""
	failed = 0
}

suite != "" && /^    (not )?ok [0-9]+ / {
	result = $1 == "not" ? "fail" : /# SKIP/ ? "skip" : "pass"
	failed += result == "fail"
	cases++
	sub(/^ *(not )?ok [0-9]+ /, "")
	print result, "kunit " suite "." $0
}

suite != "" && /^(not )?ok [0-9]+ / {
	if ($1 == "not" && !failed)
		print "fail kunit " suite
	suite = ""
}

END {
	if (suite != "")
		print "fail kunit " suite " did not finish"
	else if (!cases)
		print "fail the module ran no KUnit test"
}
