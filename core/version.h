#ifndef RF_CORE_VERSION_H
#define RF_CORE_VERSION_H

#define RF_VERSION "0.1.0"

#endif
