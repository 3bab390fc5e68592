# SPDX-License-Identifier: GPL-2.0
#
# Gives the first CPU of QEMU's device tree one PMU, and the others another. The two share their
# interrupt, as on real machines. Saying which CPUs each has takes a fourth cell in every interrupt.

# Adds a zero after each `size` cells of this line's list.
function widen(size,    parts, cells, count, n, list) {
	split($0, parts, /[<>]/)
	count = split(parts[2], cells, " ")
	for (n = 1; n <= count; n++)
		list = list " " cells[n] (n % size ? "" : " 0")
	$0 = parts[1] "<" list ">;"
}

$1 == "interrupts" { widen(3) }
$1 == "interrupt-map" { widen(10) }
$1 == "#interrupt-cells" && $3 == "<0x03>;" { $3 = "<4>;" }
$1 ~ /^intc@/ { $1 = "gic: " $1 }
$1 ~ /^cpu@/ { $1 = "cpu" (cpus++) ": " $1 }
{ print }

END {
	for (n = 1; n < cpus; n++)
		others = others " &cpu" n
	print "&gic { ppi-partitions {"
	print "	little: interrupt-partition-0 { affinity = <&cpu0>; };"
	print "	big: interrupt-partition-1 { affinity = <" others ">; };"
	print "}; };"
	print "/ {"
	print "	/delete-node/ pmu;"
	print "	pmu-little { compatible = \"arm,cortex-a55-pmu\"; interrupts = <1 7 4 &little>; };"
	print "	pmu-big { compatible = \"arm,cortex-a76-pmu\"; interrupts = <1 7 4 &big>; };"
	print "};"
}
