/* How many bytes each host should send to each other host. */
#pragma once

/* For a call that has finished. */
void traffic_check(int number);
