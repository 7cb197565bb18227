/* A short cut past the inbox and the lanes, which cost a small call more than its data does. */
#pragma once

#include "engine/collective.h"

/* For a call that has been planned, in place of progress_submit. It takes a blocking call that fits
 * the letters if no other collective is in flight, and runs the same steps as the lanes would. If a
 * rank is late or anything fails, the lanes take over. False if it did not take the call. */
bool express_submit(struct collective *call);
