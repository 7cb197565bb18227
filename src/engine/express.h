/* A short cut past the inbox and the stages, which cost a small call more than its data does. */
#pragma once

#include "engine/collective.h"

/* For a call that has been planned, in place of progress_submit. It takes a blocking call that fits
 * the headers if no other collective is in flight, and runs the same steps as the stages would. If
 * a rank is late or anything fails, the stages take over. False if it did not take the call. */
bool express_submit(struct collective *call);
